//! Reads the protobuf that kubectl and client-go send, for the kinds whose schemas are small.
//!
//! The field numbers are those of Kubernetes' `generated.proto` files. A field that is not listed
//! here is refused if it holds anything, so nothing is dropped unseen.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use self::Shape::{Bytes, Flag, Ignored, List, Map, Message, Number, Text};
use super::Status;

const MAGIC: &[u8] = b"k8s\0";

enum Shape {
    Text,
    Bytes,
    Flag,
    Number,
    Message(Schema),
    List(&'static Shape),
    /// Keyed by text.
    Map(&'static Shape),
    /// The server sets it.
    Ignored,
}

/// Each field's number, its name in JSON, and its shape.
type Schema = &'static [(u64, &'static str, Shape)];

const TEXTS: Shape = List(&Text);
const OWNER: Shape = Message(&[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Flag),
    (7, "blockOwnerDeletion", Flag),
]);
const METADATA: (u64, &str, Shape) = (
    1,
    "metadata",
    Message(&[
        (1, "name", Text),
        (2, "generateName", Text),
        (3, "namespace", Text),
        (5, "uid", Text),
        (6, "resourceVersion", Text),
        (7, "generation", Ignored),
        (8, "creationTimestamp", Ignored),
        (9, "deletionTimestamp", Ignored),
        (10, "deletionGracePeriodSeconds", Ignored),
        (11, "labels", Map(&Text)),
        (12, "annotations", Map(&Text)),
        (13, "ownerReferences", List(&OWNER)),
        (14, "finalizers", TEXTS),
        (17, "managedFields", Ignored),
    ]),
);
const RULE: Shape = Message(&[
    (1, "verbs", TEXTS),
    (2, "apiGroups", TEXTS),
    (3, "resources", TEXTS),
    (4, "resourceNames", TEXTS),
    (5, "nonResourceURLs", TEXTS),
]);
const SUBJECT: Shape = Message(&[(1, "kind", Text), (2, "apiGroup", Text), (3, "name", Text), (4, "namespace", Text)]);
const ROLE_REF: Shape = Message(&[(1, "apiGroup", Text), (2, "kind", Text), (3, "name", Text)]);

fn schema(kind: &str) -> Option<Schema> {
    Some(match kind {
        "ConfigMap" => &[METADATA, (2, "data", Map(&Text)), (3, "binaryData", Map(&Bytes)), (4, "immutable", Flag)],
        "Secret" => &[
            METADATA,
            (2, "data", Map(&Bytes)),
            (3, "type", Text),
            (4, "stringData", Map(&Text)),
            (5, "immutable", Flag),
        ],
        "Namespace" => &[
            METADATA,
            (2, "spec", Message(&[(1, "finalizers", TEXTS)])),
            (3, "status", Message(&[(1, "phase", Text)])),
        ],
        "Role" | "ClusterRole" => &[METADATA, (2, "rules", List(&RULE))],
        "RoleBinding" | "ClusterRoleBinding" => &[METADATA, (2, "subjects", List(&SUBJECT)), (3, "roleRef", ROLE_REF)],
        "DeleteOptions" => &[
            (1, "gracePeriodSeconds", Number),
            (2, "preconditions", Message(&[(1, "uid", Text), (2, "resourceVersion", Text)])),
            (3, "orphanDependents", Flag),
            (4, "propagationPolicy", Text),
            (5, "dryRun", TEXTS),
        ],
        _ => return None,
    })
}

/// The document in a body, as JSON.
pub fn decode(body: &[u8]) -> Result<Value, Status> {
    let envelope = fields(body.strip_prefix(MAGIC).ok_or_else(malformed)?)?;
    let part = |number| envelope.iter().find(|field| field.number == number).map_or(&[][..], |field| field.bytes);
    let type_meta = message(&[(1, "apiVersion", Text), (2, "kind", Text)], part(1))?;
    let kind = type_meta["kind"].as_str().ok_or_else(malformed)?;
    let mut document = message(schema(kind).ok_or_else(|| unsupported(&format!("a {kind}")))?, part(2))?;
    json_patch::merge(&mut document, &type_meta);
    Ok(document)
}

fn malformed() -> Status {
    Status::bad_request("the body is not Kubernetes protobuf")
}

fn unsupported(what: &str) -> Status {
    Status::unsupported(format_args!(
        "an in-memory cluster cannot read {what} as protobuf; send JSON: with kubectl, add `--dry-run=client -o json` \
         and pipe that to `kubectl create -f -`"
    ))
}

/// A field on the wire holds an integer or bytes. The other is left empty.
#[derive(Clone, Copy, Default)]
struct Field<'a> {
    number: u64,
    integer: u64,
    bytes: &'a [u8],
}

fn fields(mut wire: &[u8]) -> Result<Vec<Field<'_>>, Status> {
    let mut fields = Vec::new();
    while !wire.is_empty() {
        let (tag, value) = (varint(&mut wire)?, varint(&mut wire)?);
        let field = Field { number: tag >> 3, ..Field::default() };
        fields.push(match (tag & 7, usize::try_from(value)) {
            (0, _) => Field { integer: value, ..field },
            (2, Ok(length)) => Field { bytes: wire.split_off(..length).ok_or_else(malformed)?, ..field },
            _ => return Err(malformed()),
        });
    }
    Ok(fields)
}

fn varint(wire: &mut &[u8]) -> Result<u64, Status> {
    let last = wire.iter().take(10).position(|byte| byte & 0x80 == 0).ok_or_else(malformed)?;
    let bytes = wire.split_off(..=last).unwrap_or_default();
    Ok(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn message(schema: Schema, wire: &[u8]) -> Result<Value, Status> {
    let mut message = json!({});
    for field in fields(wire)? {
        let is_empty = field.integer == 0 && field.bytes.is_empty();
        match schema.iter().find(|(number, ..)| *number == field.number) {
            // Go writes every field that is not a pointer, even if JSON would leave it out.
            None | Some((.., Text)) if is_empty => {}
            None => return Err(unsupported("some of this object's fields")),
            Some((.., Ignored)) => {}
            Some((_, name, shape)) => store(&mut message[name], shape, field)?,
        }
    }
    Ok(message)
}

/// Sets `slot`, or adds to it for a shape that repeats.
fn store(slot: &mut Value, shape: &Shape, field: Field) -> Result<(), Status> {
    let text = |bytes| str::from_utf8(bytes).map_err(|_| malformed());
    match shape {
        Text => *slot = text(field.bytes)?.into(),
        Bytes => *slot = BASE64_STANDARD.encode(field.bytes).into(),
        Flag => *slot = (field.integer != 0).into(),
        Number => *slot = field.integer.cast_signed().into(),
        Message(schema) => *slot = message(schema, field.bytes)?,
        List(shape) => {
            let mut item = Value::Null;
            store(&mut item, shape, field)?;
            match slot {
                Value::Array(items) => items.push(item),
                _ => *slot = Value::Array(vec![item]),
            }
        }
        Map(shape) => {
            let entry = fields(field.bytes)?;
            let part = |number| entry.iter().copied().find(|field| field.number == number).unwrap_or_default();
            store(&mut slot[text(part(1).bytes)?], shape, part(2))?;
        }
        Ignored => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, u8::try_from(bytes.len()).unwrap()], bytes].concat()
    }

    fn body(kind: &str, object: &[u8]) -> Vec<u8> {
        [MAGIC, &field(1, &field(2, kind.as_bytes())), &field(2, object)].concat()
    }

    #[test]
    fn what_cannot_be_read_is_refused_rather_than_dropped() {
        assert_eq!(decode(&body("ClusterRole", &field(3, b""))).unwrap(), json!({"kind": "ClusterRole"}));
        assert_eq!(decode(&body("ClusterRole", &field(3, &field(1, b"")))).unwrap_err().code, 415);
        assert!(
            decode(&body("Pod", b"")).unwrap_err().to_string().contains("cannot read a Pod as protobuf; send JSON")
        );
    }

    #[test]
    fn a_damaged_body_is_never_a_crash() {
        let whole = body("Secret", &field(2, &[field(1, b"k"), field(2, b"\xff")].concat()));
        assert_eq!(decode(&whole).unwrap(), json!({"kind": "Secret", "data": {"k": "/w=="}}));
        for (index, byte) in (0..whole.len()).flat_map(|index| (0..=255).map(move |byte| (index, byte))) {
            let mut damaged = whole.clone();
            damaged[index] = byte;
            for body in [&damaged[..], &damaged[..=index]] {
                assert!(decode(body).map_or_else(|status| matches!(status.code, 400 | 415), |value| value.is_object()));
            }
        }
    }
}
