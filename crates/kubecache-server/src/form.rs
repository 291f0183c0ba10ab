//! Encodes objects in the format that the client has asked for: JSON, protobuf, metadata only, or the rows of
//! a Table.

use std::{sync::Arc, time::SystemTime};

use http::Response;
use kubecache_codec::{Encoding, ObjectType, RawObject, server};
use kubecache_store::{Collection, Object, internal::Block};
use serde_json::{Value, json};

use crate::{ReplyBody, answering::Answering, backend::PrinterColumns, read::Read, refusal::Refusal, reply};

const META: &str = "meta.k8s.io/v1";

/// One media range of an `Accept` header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Accepted {
    Json,
    Protobuf,
    /// `PartialObjectMetadata`, as JSON.
    Metadata,
    Table,
}

impl Accepted {
    /// Returns the media ranges in `header` that this server supports, in the header's order.
    pub(crate) fn all_in(header: &str) -> Vec<Self> {
        let of_range = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            let media_type = parts.next()?;
            let parameter = |name| parts.clone().find_map(|part| part.strip_prefix(name));
            let is_json = matches!(media_type, "application/json" | "application/*" | "*/*");
            match (parameter("as="), parameter("g="), parameter("v=")) {
                (None, ..) if is_json => Some(Self::Json),
                (None, ..) => (media_type == Encoding::Protobuf.media_type()).then_some(Self::Protobuf),
                (Some("Table"), Some("meta.k8s.io"), Some("v1")) if is_json => Some(Self::Table),
                (
                    Some("PartialObjectMetadata" | "PartialObjectMetadataList"),
                    Some("meta.k8s.io"),
                    Some("v1"),
                ) if is_json => Some(Self::Metadata),
                _ => None,
            }
        };
        if header.trim().is_empty() {
            vec![Self::Json]
        } else {
            header.split(',').filter_map(of_range).collect()
        }
    }
}

/// The `includeObject` parameter: how much of the object comes with each row of a Table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum IncludeObject {
    None,
    #[default]
    Metadata,
    Object,
}

impl IncludeObject {
    pub(crate) fn parse(parameter: Option<&str>) -> Result<Self, Refusal> {
        match parameter {
            None | Some("Metadata") => Ok(Self::Metadata),
            Some("None") => Ok(Self::None),
            Some("Object") => Ok(Self::Object),
            Some(_) => Err(Refusal::new(400, "includeObject must be None, Metadata or Object")),
        }
    }
}

/// The format that was chosen for one response.
pub(crate) struct Form {
    pub(crate) shape: Accepted,
    collection: Arc<Collection>,
    object_type: ObjectType,
    /// Set for a Table.
    columns: Option<Arc<dyn PrinterColumns>>,
    include_object: IncludeObject,
}

impl Form {
    /// Chooses the first accepted format that can be produced. Protobuf is served only if the objects are
    /// stored as protobuf.
    pub(crate) async fn choose(
        read: &Read,
        answering: &Answering,
        objects: &[Object],
        has_protobuf: bool,
    ) -> Result<Self, Refusal> {
        let collection = answering.view.collection();
        if let Some(object) = objects.iter().find(|object| Block::of(object).is_none()) {
            return Err(Refusal::new(
                500,
                format_args!("the cache's transform has failed on {}; mend that", object.key()),
            ));
        }
        let object_type = ObjectType::new(collection.resource().api_version(), collection.resource().kind());
        for &shape in read
            .accepted
            .iter()
            .filter(|&&shape| shape == Accepted::Metadata || !collection.is_metadata_only())
        {
            let columns = if shape == Accepted::Table { answering.store.columns().await } else { None };
            let can_be_made = match shape {
                Accepted::Protobuf => {
                    has_protobuf
                        && object_type.reads_protobuf()
                        && objects.iter().all(|object| object.encoding() == Encoding::Protobuf)
                }
                Accepted::Table => columns.is_some(),
                Accepted::Json | Accepted::Metadata => true,
            };
            if can_be_made {
                return Ok(Self {
                    shape,
                    collection,
                    object_type,
                    columns,
                    include_object: read.include_object,
                });
            }
        }
        Err(Refusal::new(406, "none of the accepted forms can be served; accept application/json too"))
    }

    pub(crate) fn encoding(&self) -> Encoding {
        if self.shape == Accepted::Protobuf { Encoding::Protobuf } else { Encoding::Json }
    }

    pub(crate) fn warn_of_missing_columns(&self, reply: &mut Response<ReplyBody>) {
        if let Some(why) = self.columns.as_ref().and_then(|columns| columns.why_incomplete()) {
            reply::warn(reply, &format!("columns of {} may be missing: {why}", self.collection.key()));
        }
    }

    fn type_names(&self) -> (&str, &str) {
        match self.shape {
            Accepted::Metadata => (META, "PartialObjectMetadata"),
            Accepted::Table => (META, "Table"),
            Accepted::Json | Accepted::Protobuf => {
                (self.collection.resource().api_version(), self.collection.resource().kind())
            }
        }
    }

    /// Encodes one object as the response to a get, or as the object of a watch event.
    pub(crate) fn single(&self, object: &Object) -> Result<Vec<u8>, Refusal> {
        let (mut out, (api_version, kind)) = (Vec::new(), self.type_names());
        match self.shape {
            Accepted::Protobuf => return Ok(server::envelope(api_version, kind, &self.message(object)?)),
            Accepted::Table => {
                out = self.list_start(object.resource_version(), None, &[]);
                self.write_item(&mut out, object, true)?;
                out.extend(b"]}");
            }
            Accepted::Metadata => write_metadata(&mut out, object)?,
            Accepted::Json => self.write_json(&mut out, object, true)?,
        }
        Ok(out)
    }

    pub(crate) fn bookmark(&self, version: &str, ends_initial_events: bool) -> Vec<u8> {
        let (api_version, kind) = self.type_names();
        let mut bookmark =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"resourceVersion": version}});
        if ends_initial_events {
            bookmark["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        match self.shape {
            Accepted::Protobuf => server::envelope(
                api_version,
                kind,
                &server::object(&self.object_type, &bookmark).unwrap_or_default(),
            ),
            _ => bookmark.to_string().into(),
        }
    }

    /// Encodes the part of a list that comes before its items. `next` holds the continue token, and the
    /// number of remaining objects if that is to be reported.
    pub(crate) fn list_start(
        &self,
        version: &str,
        next: Option<(&str, Option<u64>)>,
        items: &[Object],
    ) -> Vec<u8> {
        let (api_version, kind) = self.type_names();
        if self.shape == Accepted::Protobuf {
            let lengths = items.iter().filter_map(Block::of).map(|block| block.length());
            let length = lengths.map(|length| server::list_item_prefix(length).len() + length).sum();
            return server::list_start(api_version, &format!("{kind}List"), version, next, length);
        }
        let mut metadata = json!({"resourceVersion": version});
        if let Some((token, remaining)) = next {
            metadata["continue"] = token.into();
            remaining.into_iter().for_each(|count| metadata["remainingItemCount"] = count.into());
        }
        let (kind, items) = match &self.columns {
            Some(columns) => {
                (json!(kind), format!(r#""columnDefinitions":{},"rows""#, columns.definitions()))
            }
            None => (json!(format!("{kind}List")), r#""items""#.into()),
        };
        format!(r#"{{"kind":{kind},"apiVersion":{},"metadata":{metadata},{items}:["#, json!(api_version))
            .into()
    }

    pub(crate) fn list_end(&self) -> &'static [u8] {
        if self.shape == Accepted::Protobuf { b"" } else { b"]}\n" }
    }

    pub(crate) fn write_item(
        &self,
        out: &mut Vec<u8>,
        object: &Object,
        is_first: bool,
    ) -> Result<(), Refusal> {
        if self.shape == Accepted::Protobuf {
            let block = block_of(object)?;
            out.extend(server::list_item_prefix(block.length()));
            out.extend_from_slice(&block.unpack());
            return Ok(());
        }
        out.extend((!is_first).then_some(b','));
        match &self.columns {
            Some(columns) => self.write_row(out, object, &**columns),
            None if self.shape == Accepted::Metadata => write_metadata(out, object),
            // The API server omits `apiVersion` and `kind` from the list items of built-in kinds.
            None => self.write_json(out, object, !self.object_type.reads_protobuf()),
        }
    }

    fn write_row(
        &self,
        out: &mut Vec<u8>,
        object: &Object,
        columns: &dyn PrinterColumns,
    ) -> Result<(), Refusal> {
        out.extend(format!(r#"{{"cells":{},"object":"#, columns.cells(object, SystemTime::now())?).bytes());
        match self.include_object {
            IncludeObject::None => out.extend(b"null"),
            IncludeObject::Metadata => write_metadata(out, object)?,
            IncludeObject::Object => self.write_json(out, object, true)?,
        }
        out.push(b'}');
        Ok(())
    }

    fn write_json(&self, out: &mut Vec<u8>, object: &Object, with_type: bool) -> Result<(), Refusal> {
        let block = block_of(object)?;
        server::write_json(
            &self.object_type,
            RawObject::new(object.encoding(), &block.unpack()),
            with_type,
            out,
        )
        .map_err(|_| unreadable(object))
    }

    fn message(&self, object: &Object) -> Result<Vec<u8>, Refusal> {
        if object.encoding() == Encoding::Protobuf {
            return Ok(block_of(object)?.unpack().into_owned());
        }
        object
            .held_json()
            .ok()
            .and_then(|json| server::object(&self.object_type, &json).ok())
            .ok_or_else(|| unreadable(object))
    }
}

fn write_metadata(out: &mut Vec<u8>, object: &Object) -> Result<(), Refusal> {
    let metadata: Value = object.metadata().map_err(|_| unreadable(object))?;
    out.extend(
        format!(r#"{{"kind":"PartialObjectMetadata","apiVersion":"{META}","metadata":{metadata}}}"#).bytes(),
    );
    Ok(())
}

fn block_of(object: &Object) -> Result<Block, Refusal> {
    Block::of(object).ok_or_else(|| unreadable(object))
}

/// The error quotes nothing from the object, because that may be a Secret.
fn unreadable(object: &Object) -> Refusal {
    Refusal::new(
        500,
        format_args!("the cache cannot read {} {}; ask the real server", object.kind(), object.key()),
    )
}

/// Wraps an encoded object in a watch event. A protobuf object must already be in its envelope.
pub fn watch_frame(encoding: Encoding, event_type: &str, object: &[u8]) -> Vec<u8> {
    match encoding {
        Encoding::Protobuf => server::watch_frame(event_type, object),
        _ => [format!(r#"{{"type":"{event_type}","object":"#).as_bytes(), object, b"}\n"].concat(),
    }
}
