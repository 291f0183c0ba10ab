use serde::{Deserialize, Serialize};

/// Which cluster a client reads, and as whom. A state file is used only by the identity that saved it.
///
/// Get one from `Connect::client_and_identity`. It is written into the state file, and holds no credential.
#[derive(Clone, Debug)]
pub struct Identity(pub(crate) IdentityParts);

/// The parts of an [`Identity`], under the names that they have in a state file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IdentityParts {
    /// The server's URL.
    pub server: String,
    /// A value that distinguishes this cluster from another at the same URL.
    pub authority: String,
    /// The user behind the credential, as far as that can be determined without the server.
    pub user: String,
    /// The user according to the server, if it was asked and has answered.
    pub confirmed_user: Option<String>,
}

impl Identity {
    /// Creates the identity of a client that you built yourself. `authority` is any value that distinguishes
    /// the cluster from another at the same address, such as a digest of its certificate authority. `user`
    /// must differ between users, and stay the same when a token is renewed.
    pub fn new(server: impl Into<String>, authority: impl Into<String>, user: impl Into<String>) -> Self {
        let (server, authority, user) = (server.into(), authority.into(), user.into());
        Self(IdentityParts { server, authority, user, confirmed_user: None })
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.0.server
    }
}

impl IdentityParts {
    /// The parts of `identity`.
    pub fn of(identity: &Identity) -> &Self {
        &identity.0
    }

    /// The identity that has these parts.
    pub fn into_identity(self) -> Identity {
        Identity(self)
    }

    /// Names the first part in which `other` differs, or returns `None` if it is the same identity.
    pub fn difference_from(&self, other: &Self) -> Option<&'static str> {
        let is_same_user = match (&self.confirmed_user, &other.confirmed_user) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.user == other.user,
        };
        let parts = [
            ("server", self.server == other.server),
            ("certificate authority", self.authority == other.authority),
            ("user", is_same_user),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
    }
}
