use std::path::Path;

use super::given::{Section, setters};

/// How `amqps://` brokers are verified, and how this service proves itself to them.
///
/// Files are PEM. They are checked when the service starts, and read again for each connection.
///
/// ```
/// use leveret::config::{Config, Tls};
///
/// let tls = Tls::new().ca_file("ca.pem").cert_file("orders.pem").key_file("orders.key");
/// let config = Config::new().url("amqps://rabbit.internal/").tls(tls.external_auth(true));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls(pub(super) Section);

impl Tls {
    /// The defaults: the system's root certificates, and no client certificate.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The authorities to trust, in place of the system's.
        ca_file(path: impl AsRef<Path>) => path.as_ref().display().to_string();
        /// The client's certificate, followed by any intermediate ones.
        cert_file(path: impl AsRef<Path>) => path.as_ref().display().to_string();
        /// The client's private key, which must not be encrypted.
        key_file(path: impl AsRef<Path>) => path.as_ref().display().to_string();
        /// Logs in as the certificate's subject, with SASL EXTERNAL, and sends no password.
        external_auth(on: bool);
    }
}
