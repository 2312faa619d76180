use std::sync::Arc;

use crate::engine::Backend;
use crate::{Error, Result};

pub fn open(_url: &str, _token: Option<&str>) -> Result<Arc<dyn Backend>> {
    Err(Error::invalid("services are not built yet"))
}
