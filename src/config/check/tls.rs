//! The `[connection.tls]` table.

use leveret_core::port::{Endpoint, Identity, Tls};

use super::Checked;
use super::reader::Reader;

const KEYS: &[&str] = &["ca_file", "cert_file", "key_file", "external_auth"];

/// Gives the settings to each `amqps://` endpoint. Nothing may lead from those to plaintext.
pub(super) fn apply(connection: &Reader<'_>, endpoints: &mut [Endpoint]) -> Checked<()> {
    let table = connection.table("tls")?.only(KEYS)?;
    let tls = settings(&table)?;
    let secured = endpoints.iter().filter(|endpoint| endpoint.tls.is_some()).count();
    match secured {
        _ if secured == endpoints.len() => {}
        0 => return table.without(KEYS, "on an amqp:// URL, which is plaintext: use amqps://"),
        _ => {
            let why = ": amqps:// and amqp:// cannot be mixed, since failover would drop TLS";
            return Err(connection.error("url", why));
        }
    }
    endpoints.iter_mut().for_each(|endpoint| endpoint.tls = Some(tls.clone()));
    Ok(())
}

fn settings(table: &Reader<'_>) -> Checked<Tls> {
    let path = |key| table.read(key, "the path of a PEM file", |given| given.as_text());
    let mut tls = Tls::default();
    tls.ca_file = path("ca_file")?.map(String::from);
    tls.identity = match (path("cert_file")?, path("key_file")?) {
        (Some(cert_file), Some(key_file)) => Some(Identity::new(cert_file, key_file)),
        (Some(_), None) => return Err(table.refuse("key_file", "cert_file needs its key")),
        (None, Some(_)) => return Err(table.refuse("cert_file", "key_file needs its certificate")),
        (None, None) => None,
    };
    tls.external_auth = table.flag("external_auth")?.unwrap_or(false);
    if tls.external_auth && tls.identity.is_none() {
        return Err(table.refuse("external_auth", "needs cert_file and key_file"));
    }
    Ok(tls)
}
