//! The settings of a publisher or a subscriber.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tensorwire_blocking_driver::net::NetOptions;
use tensorwire_blocking_driver::{DType, Limits};

use super::link::Terms;
use crate::error::{Result, error};
use crate::node::Interrupt;
use crate::protocol::MIN_TIMEOUT_MS;
use crate::transport::sharing::Sharing;
use crate::{Group, JoinOptions, Sharded};

/// How a [`Publisher`](super::Publisher) or a [`Subscriber`](super::Subscriber) behaves.
///
/// What is not set here is as for the ranks of its group. The secret is `TENSORWIRE_SECRET` if
/// neither gives one.
#[derive(Clone)]
pub struct LiveOptions {
    pub(super) listen: Option<String>,
    pub(super) host: Option<String>,
    pub(super) dtype: Option<DType>,
    pub(super) twins: Vec<(String, Sharded)>,
    pub(super) max_subscribers: usize,
    secret: Option<Vec<u8>>,
    insecure: Option<bool>,
    shared_memory: Option<bool>,
    timeout: Option<Duration>,
    limits: Option<Limits>,
    interrupt: Option<Interrupt>,
}

/// The options that both ends have, with every default filled in.
pub(super) struct Settled {
    pub(super) net: NetOptions,
    pub(super) sharing: Arc<Sharing>,
    pub(super) terms: Terms,
    pub(super) limits: Limits,
    pub(super) interrupt: Option<Interrupt>,
}

impl Default for LiveOptions {
    fn default() -> Self {
        Self {
            listen: None,
            host: None,
            dtype: None,
            twins: Vec::new(),
            max_subscribers: 1024,
            secret: None,
            insecure: None,
            shared_memory: None,
            timeout: None,
            limits: None,
            interrupt: None,
        }
    }
}

impl LiveOptions {
    /// Sets the `HOST:PORT` on which this rank of a publisher listens. Port 0 picks one, as does any
    /// other rank that is given the same text as rank 0. Any host but loopback needs a secret.
    #[must_use]
    pub fn with_listen(self, address: impl Into<String>) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// Sets the name or IP address by which subscribers reach this rank of a publisher.
    #[must_use]
    pub fn with_host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Has a publisher cast floating-point tensors of 16 bits or more to `dtype`.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Says that `twin` is a further name for the memory of the tensor called `name`, as a tied
    /// weight is. It takes no tiles.
    ///
    /// A publisher serves the tensor under both names. A subscriber fills it from whichever has a
    /// source; if both have, they must be equal.
    #[must_use]
    pub fn with_twin(mut self, name: impl Into<String>, twin: Sharded) -> Self {
        self.twins.push((name.into(), twin));
        self
    }

    /// Sets how many subscribers one rank of a publisher serves at once; the default is 1,024.
    #[must_use]
    pub fn with_max_subscribers(self, max_subscribers: usize) -> Self {
        Self { max_subscribers, ..self }
    }

    /// Sets the secret that both ends must prove.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<Vec<u8>>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }

    /// As [`JoinOptions::with_insecure`].
    #[must_use]
    pub fn with_insecure(self, insecure: bool) -> Self {
        Self { insecure: Some(insecure), ..self }
    }

    /// As [`JoinOptions::with_shared_memory`].
    #[must_use]
    pub fn with_shared_memory(self, share: bool) -> Self {
        Self { shared_memory: Some(share), ..self }
    }

    /// Sets how long the other end may give no sign of life before it is hung up on.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets the limits on what this end receives. A subscriber's request and a version's notes count
    /// as descriptors, and anything else as an item.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// Has a call that waits for the other end run `check` ten times a second, and give up once
    /// that returns `true`.
    #[must_use]
    pub fn with_interrupt(self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { interrupt: Some(Arc::new(check)), ..self }
    }

    /// `max_message_bytes` picks the limit on what this end reads.
    pub(super) fn settle(
        &self,
        group: Option<&Group>,
        max_message_bytes: impl Fn(&Limits) -> u64,
    ) -> Result<Settled> {
        let alone = JoinOptions::new(0, 1).settings;
        let job = group.map_or(&alone, |group| &group.node.settings);
        let (timeout, limits) =
            (self.timeout.unwrap_or(job.timeout), self.limits.unwrap_or(job.limits));
        let timeout_ms = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
        if timeout_ms < MIN_TIMEOUT_MS {
            return Err(error!(Invalid, "a time-out of {timeout:?} is under {MIN_TIMEOUT_MS} ms"));
        }
        let terms = Terms { timeout_ms, max_message_bytes: max_message_bytes(&limits) };
        let ambient = std::env::var_os("TENSORWIRE_SECRET").filter(|_| !job.net.has_secret());
        let secret = self.secret.clone().or(ambient.map(|secret| secret.into_encoded_bytes()));
        let net = secret.into_iter().fold(job.net.clone(), NetOptions::with_secret);
        let net = self.insecure.into_iter().fold(net, NetOptions::with_insecure);
        let net =
            net.with_greeting(terms.greeting()?).with_timeout(Duration::from_millis(timeout_ms));
        Ok(Settled {
            net,
            sharing: Sharing::new(self.shared_memory.or(job.shared_memory))?,
            terms,
            limits,
            interrupt: self.interrupt.clone().or(job.interrupt.clone()),
        })
    }
}

impl Settled {
    pub(super) fn check_interrupt(&self) -> Result<()> {
        match &self.interrupt {
            Some(is_interrupted) if is_interrupted() => Err(error!(Interrupted, "was interrupted")),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for LiveOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveOptions")
            .field("listen", &self.listen)
            .field("dtype", &self.dtype)
            .finish_non_exhaustive()
    }
}
