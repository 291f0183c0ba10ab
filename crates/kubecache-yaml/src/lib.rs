//! How kubecache reads configuration files and kubeconfigs. It has no API for users.

#[doc(hidden)]
pub mod internal;
