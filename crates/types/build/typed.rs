//! Gives a typed twin to each internal message that has a field with one of the options in `options.proto`, or that
//! holds such a message. prost can only generate plain numbers, and fields that may be absent.

use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor, Value};

const PACKAGE: &str = "minikafka.internal.v1";

pub fn generate(pool: &DescriptorPool) -> String {
    let twinned = pool.all_messages().filter(|message| has_twin(message) && !message.is_map_entry());
    twinned.map(|message| twin(&message)).collect()
}

fn option(field: &FieldDescriptor, name: &str) -> Option<Value> {
    let option = field.parent_pool().get_extension_by_name(&format!("{PACKAGE}.{name}"))?;
    let options = field.options();
    options.has_extension(&option).then(|| options.get_extension(&option).into_owned())
}

fn is_needed(field: &FieldDescriptor) -> bool {
    option(field, "needed").is_some()
}

/// Whether the field's values have another type in the twin.
fn is_converted(field: &FieldDescriptor) -> bool {
    option(field, "is").is_some() || field.kind().as_message().is_some_and(has_twin)
}

fn has_twin(message: &MessageDescriptor) -> bool {
    message.package_name() == PACKAGE && message.fields().any(|field| is_needed(&field) || is_converted(&field))
}

fn is_copy(message: &MessageDescriptor) -> bool {
    message.fields().all(|field| match field.kind() {
        _ if field.is_list() || field.is_map() => false,
        Kind::String | Kind::Bytes => false,
        Kind::Message(inner) => is_copy(&inner),
        _ => true,
    })
}

fn path_of(package: &str, name: &str) -> String {
    if package == PACKAGE { format!("crate::internal::{name}") } else { format!("crate::api::{name}") }
}

fn value_type(field: &FieldDescriptor) -> String {
    if let Some(Value::String(name)) = option(field, "is") {
        return format!("crate::{name}");
    }
    match field.kind() {
        Kind::Message(message) => path_of(message.package_name(), message.name()),
        Kind::Enum(choices) => path_of(choices.package_name(), choices.name()),
        Kind::Bool => "bool".into(),
        Kind::Int32 => "i32".into(),
        Kind::Int64 => "i64".into(),
        Kind::Uint32 => "u32".into(),
        Kind::Uint64 => "u64".into(),
        Kind::String => "String".into(),
        Kind::Bytes => "bytes::Bytes".into(),
        other => panic!("{}: add {other:?} to this list", field.full_name()),
    }
}

fn field_type(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let key = value_type(&entry.map_entry_key_field());
            let value = value_type(&entry.map_entry_value_field());
            format!("std::collections::BTreeMap<{key}, {value}>")
        }
        _ if field.is_list() => format!("Vec<{}>", value_type(field)),
        _ if field.supports_presence() && !is_needed(field) => format!("Option<{}>", value_type(field)),
        _ => value_type(field),
    }
}

/// The expressions that take a value from the wire's form to the twin's, and back.
struct Conversion {
    inward: String,
    outward: String,
}

impl Conversion {
    fn typed(value: &str) -> Self {
        Self {
            inward: format!("crate::Typed::from_wire({value})?"),
            outward: format!("crate::Typed::into_wire({value})"),
        }
    }

    fn of(field: &FieldDescriptor, value: &str) -> Self {
        let convert = |value: &str| match field.kind() {
            // As with prost's accessors, an unknown number stands for the default.
            Kind::Enum(_) => {
                Self { inward: format!("{value}.try_into().unwrap_or_default()"), outward: format!("{value}.into()") }
            }
            _ if is_converted(field) => Self::typed(value),
            _ => Self { inward: value.into(), outward: value.into() },
        };
        if !is_needed(field) {
            return convert(value);
        }
        let present = format!("crate::typed::needed({value}, {:?})?", field.full_name());
        Self { inward: convert(&present).inward, outward: format!("Some({})", convert(value).outward) }
    }
}

/// The parts of a type's definition and of its two conversions, with an entry in each for every field or variant.
#[derive(Default)]
struct Parts {
    declared: String,
    inward: String,
    outward: String,
}

impl Parts {
    fn add_field(&mut self, name: &str, type_name: &str, conversion: Conversion) {
        self.declared += &format!("    pub {name}: {type_name},\n");
        self.inward += &format!("{name}: {}, ", conversion.inward);
        self.outward += &format!("{name}: {}, ", conversion.outward);
    }
}

fn implement_typed(name: &str, wire: &str, inward: &str, outward: &str) -> String {
    format!(
        "impl crate::Typed for {name} {{
    type Wire = {wire};
    fn from_wire(from: {wire}) -> crate::Result<Self> {{ Ok({inward}) }}
    fn into_wire(self) -> {wire} {{ let from = self; {outward} }}
}}\n"
    )
}

fn twin(message: &MessageDescriptor) -> String {
    let name = message.name();
    let module = name.to_snake_case();
    let oneofs: Vec<_> = message.oneofs().filter(|oneof| !oneof.is_synthetic()).collect();
    let mut parts = Parts::default();
    for field in message.fields().filter(|field| field.containing_oneof().is_none_or(|oneof| oneof.is_synthetic())) {
        parts.add_field(field.name(), &field_type(&field), Conversion::of(&field, &format!("from.{}", field.name())));
    }
    for oneof in &oneofs {
        let type_name = format!("Option<{module}::{}>", oneof.name().to_upper_camel_case());
        parts.add_field(oneof.name(), &type_name, Conversion::typed(&format!("from.{}", oneof.name())));
    }

    let copy = if is_copy(message) { "Copy, Eq, Hash, " } else { "" };
    let wire = format!("crate::wire::{name}");
    let mut code = format!("#[derive(Clone, {copy}Debug, Default, PartialEq)]\n");
    code += &format!("pub struct {name} {{\n{}}}\n", parts.declared);
    code += &implement_typed(
        name,
        &wire,
        &format!("Self {{ {} }}", parts.inward),
        &format!("{wire} {{ {} }}", parts.outward),
    );
    if !oneofs.is_empty() {
        let enums: String = oneofs.iter().map(|oneof| twin_of_oneof(oneof, &module)).collect();
        code += &format!("pub mod {module} {{\n{enums}}}\n");
    }
    code
}

fn twin_of_oneof(oneof: &OneofDescriptor, module: &str) -> String {
    let name = oneof.name().to_upper_camel_case();
    let wire = format!("crate::wire::{module}::{name}");
    let mut parts = Parts::default();
    for field in oneof.fields() {
        let variant = field.name().to_upper_camel_case();
        let Conversion { inward, outward } = Conversion::of(&field, "value");
        parts.declared += &format!("    {variant}({}),\n", value_type(&field));
        parts.inward += &format!("{wire}::{variant}(value) => Self::{variant}({inward}), ");
        parts.outward += &format!("Self::{variant}(value) => {wire}::{variant}({outward}), ");
    }
    let inward = format!("match from {{ {} }}", parts.inward);
    let outward = format!("match from {{ {} }}", parts.outward);
    let code = format!("#[derive(Clone, Debug, PartialEq)]\npub enum {name} {{\n{}}}\n", parts.declared);
    code + &implement_typed(&name, &wire, &inward, &outward)
}
