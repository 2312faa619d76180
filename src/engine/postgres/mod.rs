use super::{Engine, Lifespan};
use crate::{Error, Result};

pub fn open(_url: &str, _lifespan: Lifespan) -> Result<Engine> {
    Err(Error::invalid("PostgreSQL is not built yet"))
}
