//! Builds the impersonation headers. kube's own layer is not used, because it refuses names that are not
//! ASCII.

use http::{HeaderMap, HeaderName, HeaderValue};
use kube_client::config::AuthInfo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::ConnectError;

pub(crate) fn headers(user: &AuthInfo) -> Result<HeaderMap, ConnectError> {
    let mut fields = Vec::new();
    fields.extend(user.impersonate_uid.iter().map(|uid| ("uid".to_owned(), uid)));
    fields.extend(user.impersonate_groups.iter().flatten().map(|group| ("group".to_owned(), group)));
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let field = format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        fields.extend(values.iter().map(|value| (field.clone(), value)));
    }
    match &user.impersonate {
        Some(name) => fields.push(("user".to_owned(), name)),
        None if fields.is_empty() => {}
        None => {
            return Err(ConnectError::kubeconfig(
                "groups, a uid or extras can only be impersonated with a user; name one with `--as`, or `as` in the kubeconfig",
            ));
        }
    }
    let mut headers = HeaderMap::new();
    for (field, value) in fields {
        let header = HeaderName::try_from(format!("impersonate-{field}"))
            .ok()
            .zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        header.and_then(|(name, value)| headers.try_append(name, value).ok()).ok_or_else(|| {
            ConnectError::kubeconfig(format_args!(
                "the {field} to impersonate holds a control character; remove it"
            ))
        })?;
    }
    Ok(headers)
}
