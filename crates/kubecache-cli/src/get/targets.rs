//! The kinds and names that `get` is asked for.

use crate::Failure;

/// One kind or category, which gets one table.
pub(super) struct RequestedKind {
    pub(super) kind: String,
    /// The objects' names, or empty for all objects of the kind.
    pub(super) names: Vec<String>,
}

pub(super) fn parse(arguments: &[String]) -> Result<Vec<RequestedKind>, Failure> {
    let mut targets = Vec::<RequestedKind>::new();
    match arguments {
        [kinds, names @ ..] if !arguments.iter().any(|argument| argument.contains('/')) => {
            targets.extend(
                kinds.split(',').map(|kind| RequestedKind { kind: kind.into(), names: names.to_vec() }),
            );
        }
        _ => {
            for argument in arguments {
                let Some((kind, name)) = argument
                    .split_once('/')
                    .filter(|(kind, name)| !kind.contains(',') && !name.contains('/'))
                else {
                    return Err(Failure::usage(format_args!(
                        "`{argument}` is no KIND/NAME; write every argument so, or else KIND[,KIND...] and then the names"
                    )));
                };
                targets.push(RequestedKind { kind: kind.into(), names: vec![name.into()] });
            }
        }
    }
    if targets.iter().flat_map(|target| &target.names).any(String::is_empty) {
        return Err(Failure::usage("a name is empty; leave it out to get all objects"));
    }
    Ok(targets)
}
