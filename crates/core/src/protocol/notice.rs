//! Taking notices to deliver, and saying how that went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;
use crate::policy::NoticeFilter;

/// Queues new notices for every known destination, and leases those that are due for the given ones.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NoticeLease {
    pub destinations: Vec<Subscription>,
}

/// A destination as the ledger knows it, without its address or secret. A new one is sent the open holds.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    pub name: String,
    #[serde(default)]
    pub filter: NoticeFilter,
    /// How many to lease at most. With 0 it only stays known.
    pub limit: u32,
    /// For how long no other deliverer gets them.
    pub lease_s: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Leased {
    pub deliveries: Vec<Delivery>,
    /// More could be queued or leased at once.
    pub has_more: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub lease: DeliveryLease,
    pub notice: Notice,
}

/// One attempt to take one notice to one destination.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveryLease {
    pub destination: String,
    pub job_id: u32,
    pub event: EventNo,
    pub attempt: u32,
}

/// Ends leases. A delivery that failed falls due again later.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NoticeSettle {
    pub attempts: Vec<DeliveryAttempt>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveryAttempt {
    pub lease: DeliveryLease,
    pub delivered: bool,
    /// How long the receiver asked to be left alone.
    pub retry_after_s: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct NoticesSettled {
    /// How many have failed for so long that they are dropped.
    pub given_up: u32,
}
