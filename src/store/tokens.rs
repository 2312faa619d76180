//! A service's tokens.
