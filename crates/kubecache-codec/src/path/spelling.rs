//! Checks a field path against the fields that the protobuf table knows of a kind.

use super::{FieldPath, Step};
use crate::protobuf::schema::{self, Field, Message, Shape, Type};

/// If no object of this kind can have a value at `path`, returns a message that says why and, where possible,
/// suggests the path that was meant. For a kind that is not built in, only paths into `metadata` can be
/// checked.
pub fn why_never_found(api_version: &str, kind: &str, path: &FieldPath) -> Option<String> {
    let root = match (schema::kind(api_version, kind), path.leading_keys().next()) {
        (_, Some("apiVersion" | "kind")) => None,
        (None, Some("metadata")) => schema::kind("meta.k8s.io/v1", "PartialObjectMetadata"),
        (built_in, _) => built_in,
    };
    let mut steps = path.steps.clone();
    let mut problems = Vec::new();
    // Each round corrects one mistake, so that the suggested path has none left.
    while let Some(mistake) = first_mistake(root?, &steps, 0) {
        problems.push(mistake.problem);
        match mistake.mended {
            Some(mended) => steps = mended,
            None => return Some(format!("`{path}` never matches a {kind}: {}", problems[0])),
        }
    }
    let problem = problems.first()?;
    Some(format!("`{path}` never matches a {kind}: {problem}; did you mean `{}`?", FieldPath { steps }))
}

/// Returns the text that a missing value at `path` stands for. Go omits a `false` or a `0` unless the field
/// is a pointer, so a plain bool or integer gives `"false"` or `"0"`. Any other field gives `""`.
pub fn text_if_missing(api_version: &str, kind: &str, path: &FieldPath) -> &'static str {
    let (mut message, mut last) = (schema::kind(api_version, kind), None);
    for step in &path.steps {
        let is_named = |field: &&Field| matches!(step, Step::Key(key) if field.name == key);
        last = message.and_then(|message| fields_of(message).into_iter().find(is_named));
        message = match last.map(|field| (field.shape, field.value_type)) {
            Some((Shape::Plain | Shape::Pointer, Type::Message(id) | Type::Typed(id))) => Some(id.get()),
            _ => None,
        };
    }
    match last.map(|field| (field.shape, field.value_type)) {
        Some((Shape::Plain, Type::Bool)) => "false",
        Some((Shape::Plain, Type::Int32 | Type::Int64)) => "0",
        _ => "",
    }
}

struct Mistake {
    problem: String,
    /// The whole path with this one mistake corrected, if there is a likely correction.
    mended: Option<Vec<Step>>,
}

/// Looks up `steps[at..]` in `message`, and returns the first mistake in them.
fn first_mistake(message: &'static Message, steps: &[Step], at: usize) -> Option<Mistake> {
    let key = match steps.get(at)? {
        Step::Key(key) => key,
        Step::Every | Step::Descend | Step::Union(_) => return None,
        _ => return Some(mistake(steps, at, "is no list", None)),
    };
    let fields = fields_of(message);
    let Some(field) = fields.iter().find(|field| field.name == key) else {
        let distance =
            |field: &&&Field| strsim::osa_distance(&field.name.to_lowercase(), &key.to_lowercase());
        let nearest = fields.iter().min_by_key(distance)?;
        let mut mended = steps.to_vec();
        mended[at] = Step::Key(nearest.name.into());
        let is_similar = distance(&nearest) <= (key.len() / 2).max(2);
        return Some(mistake(steps, at, &format!("has no field `{key}`"), is_similar.then_some(mended)));
    };
    let is_container = matches!(field.shape, Shape::List | Shape::Map);
    match (field.shape, steps.get(at + 1)?) {
        (Shape::List, Step::Key(_)) => {
            let mut mended = steps.to_vec();
            mended.insert(at + 1, Step::Every);
            return Some(mistake(steps, at + 1, "is a list", Some(mended)));
        }
        (_, Step::Descend) | (Shape::Map, Step::Union(_)) => return None,
        (Shape::Map, Step::Key(_) | Step::Every) => {}
        (Shape::Map, _) => return Some(mistake(steps, at + 1, "is no list", None)),
        _ => {}
    }
    let inside = at + 1 + usize::from(is_container);
    match field.value_type {
        _ if inside >= steps.len() => None,
        Type::Typed(_) if matches!(&steps[inside], Step::Key(key) if key == "apiVersion" || key == "kind") => {
            None
        }
        Type::Message(id) | Type::Typed(id) => first_mistake(id.get(), steps, inside),
        Type::Json | Type::Strings => None,
        _ if field.shape == Shape::Map => Some(mistake(
            steps,
            at + 1,
            "has keys whose dots must be quoted",
            with_one_key_from(steps, at + 1),
        )),
        _ => Some(mistake(steps, inside, "is a single value", None)),
    }
}

/// Builds a `Mistake` whose message is the first `depth` steps of the path, followed by `complaint`.
fn mistake(steps: &[Step], depth: usize, complaint: &str, mended: Option<Vec<Step>>) -> Mistake {
    let place = match depth {
        0 => "it".to_owned(),
        _ => format!("`{}`", FieldPath { steps: steps[..depth].to_vec() }),
    };
    Mistake { problem: format!("{place} {complaint}"), mended }
}

/// Joins the steps from `at` on into a single key with dots in it. Returns `None` unless all are keys.
fn with_one_key_from(steps: &[Step], at: usize) -> Option<Vec<Step>> {
    let parts =
        steps[at..].iter().map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None });
    let key = parts.collect::<Option<Vec<_>>>()?.join(".");
    Some(steps[..at].iter().cloned().chain([Step::Key(key)]).collect())
}

/// Returns a message's fields as they appear in JSON, where an inline struct is replaced by its own fields.
fn fields_of(message: &'static Message) -> Vec<&'static Field> {
    let shown = |field: &'static Field| match (field.shape, field.value_type) {
        (Shape::Inline, Type::Message(id) | Type::Typed(id)) => fields_of(id.get()),
        _ => vec![field],
    };
    message.fields.iter().flat_map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(api_version: &str, kind: &str, path: &str) -> Option<String> {
        why_never_found(api_version, kind, &path.parse().unwrap())
    }

    #[test]
    fn a_path_that_can_never_match_is_given_the_nearest_that_can() {
        for (path, meant) in [
            ("status.Phase", "status.phase"),
            ("Spec.nodename", "spec.nodeName"),
            ("spec.containers[-1].Image", "spec.containers[-1].image"),
            ("spec.containers.image", "spec.containers[*].image"),
            ("metadata.labels.app.kubernetes.io/name", "metadata.labels['app.kubernetes.io/name']"),
            ("spec.volumes[0].configmap.name", "spec.volumes[0].configMap.name"),
        ] {
            let advice = advice("v1", "Pod", path).unwrap();
            assert!(advice.ends_with(&format!("did you mean `{meant}`?")), "{advice}");
        }
        assert!(
            advice("v1", "Pod", "status.phase.name").unwrap().ends_with("`status.phase` is a single value")
        );
        assert!(advice("v1", "Pod", "source").unwrap().ends_with("it has no field `source`"));
        assert!(advice("example.com/v1", "Widget", "metadata.labels.a.b").is_some());
    }

    #[test]
    fn a_path_that_may_match_is_left_alone() {
        for path in [
            "kind",
            "status.phase",
            "metadata.labels.*",
            "metadata.annotations['a.b']",
            "spec.*.image",
            "spec..image",
            "spec.containers..image",
            "metadata['name','uid']",
            "status.conditions[?(@.type=='Ready')].status",
            "spec.containers[*].resources.limits.cpu",
            "spec.volumes[*].secret.secretName",
            "metadata.managedFields[0].fieldsV1.anything",
        ] {
            assert_eq!(advice("v1", "Pod", path), None);
        }
        assert_eq!(advice("example.com/v1", "Widget", "spec.Anything"), None);
    }
}
