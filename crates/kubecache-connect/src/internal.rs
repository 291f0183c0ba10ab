//! What kubecache's tests need, and users do not. It may change in any release.

use crate::Connect;
pub use crate::environment::Environment;

/// Makes `connect` use `environment` instead of this process's variables and service account.
pub fn with_environment(connect: Connect, environment: Environment) -> Connect {
    connect.environment(environment)
}
