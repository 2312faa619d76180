//! A statement that is ready to be executed, with or without a session that keeps it.

use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio_postgres::types::{BorrowToSql, Type};
use tokio_postgres::{Client, RowStream};

use super::link::DriverResult;

#[derive(Clone)]
pub enum Prepared {
    /// The server's session keeps it.
    Named(tokio_postgres::Statement),
    /// Behind a pooler the text is sent each time, with the types of its parameters.
    Unnamed(Arc<(String, Vec<Type>)>),
}

impl Prepared {
    /// Behind a pooler this must be inside a transaction, where dropping the statement closes it in the same session.
    pub fn new(statement: tokio_postgres::Statement, text: &str, is_pooled: bool) -> Self {
        match is_pooled {
            true => Self::Unnamed(Arc::new((text.to_owned(), statement.params().to_vec()))),
            false => Self::Named(statement),
        }
    }

    pub fn params(&self) -> &[Type] {
        match self {
            Self::Named(statement) => statement.params(),
            Self::Unnamed(unnamed) => &unnamed.1,
        }
    }

    pub async fn query<P: BorrowToSql>(&self, client: &Client, params: Vec<P>) -> DriverResult<RowStream> {
        match self {
            Self::Named(statement) => client.query_raw(statement, params).await,
            Self::Unnamed(unnamed) => {
                let typed: Vec<_> = params.into_iter().zip(unnamed.1.clone()).collect();
                client.query_typed_raw(&unnamed.0, typed).await
            }
        }
    }

    pub async fn execute<P: BorrowToSql>(&self, client: &Client, params: Vec<P>) -> DriverResult<()> {
        match self {
            Self::Named(statement) => client.execute_raw(statement, params).await.map(drop),
            Self::Unnamed(_) => self.query(client, params).await?.try_collect::<Vec<_>>().await.map(drop),
        }
    }
}
