//! Kafka requests that ask for as much as they can, made from the table of APIs, so that none can be left out.

use minikafka_server::kafka::layout::{Field, Layout, Length};
use minikafka_server::kafka::{API_VERSIONS, Head, Layouts, layouts, parses};

const LONG_TEXT_BYTES: usize = 30_000;
/// Of a list of numbers, of a list of structs, and of one under long names. Each is near what a request may weigh.
const NUMBERS: usize = 150_000;
const STRUCTS: usize = 20_000;
const UNDER_LONG_NAMES: usize = 500;

/// The numbers of the fields that lead to a list.
type Path = Vec<usize>;

struct List {
    path: Path,
    /// Its items are plain numbers, which can stand for the items of another list.
    has_only_numbers: bool,
    has_text: bool,
}

fn lists(layout: &Layout, path: &[usize]) -> Vec<List> {
    let mut found = Vec::new();
    for (number, field) in layout.0.iter().enumerate() {
        let path = [path, &[number]].concat();
        if let Field::Array(_, inner) | Field::Optional(inner) = field {
            found.extend(lists(inner, &path));
        }
        if let Field::Array(_, item) = field {
            let has_text = item.0.iter().any(|field| matches!(field, Field::Text(_)));
            found.push(List { path, has_only_numbers: matches!(item.0[..], [Field::Fixed(_)]), has_text });
        }
    }
    found
}

/// Every number is 0 and every name is `t`. A list is empty, or has one item if it leads to one of these two.
#[derive(Debug, Default)]
struct Shape {
    flooded: Path,
    count: usize,
    /// Names are long in and under this. Empty, it stands for the whole request.
    long: Option<Path>,
    /// The other lists are null, which mostly asks for everything.
    has_null_lists: bool,
}

fn put_length(out: &mut Vec<u8>, written_as: Length, length: isize) {
    match written_as {
        Length::Int16 => out.extend((length as i16).to_be_bytes()),
        Length::Int32 => out.extend((length as i32).to_be_bytes()),
        Length::Compact => prost::encoding::encode_varint((length + 1) as u64, out),
    }
}

impl Shape {
    fn write(&self, layout: &Layout, path: &[usize], out: &mut Vec<u8>) {
        let is_long = self.long.as_ref().is_some_and(|long| path.starts_with(long));
        for (number, field) in layout.0.iter().enumerate() {
            let path = [path, &[number]].concat();
            let leads_on = self.long.iter().chain([&self.flooded]).any(|goal| goal.starts_with(&path));
            match field {
                Field::Fixed(size) => out.resize(out.len() + size, 0),
                Field::Text(written_as) | Field::Bytes(written_as) => {
                    let length = if is_long { LONG_TEXT_BYTES } else { 1 };
                    put_length(out, *written_as, length as isize);
                    out.resize(out.len() + length, b't');
                }
                Field::Array(written_as, item) => {
                    let count = if path == self.flooded { self.count } else { usize::from(leads_on) };
                    let mut one = Vec::new();
                    self.write(item, &path, &mut one);
                    put_length(out, *written_as, if count == 0 && self.has_null_lists { -1 } else { count as isize });
                    out.extend(one.repeat(count));
                }
                Field::Optional(inner) if leads_on => {
                    out.push(1);
                    self.write(inner, &path, out);
                }
                Field::Optional(_) => out.push(0xff),
                Field::Tags(_) => out.push(0),
            }
        }
    }
}

fn shapes(body: &Layout) -> Vec<Shape> {
    let lists = lists(body, &[]);
    let mut shapes = vec![Shape { long: Some(Path::new()), ..Shape::default() }];
    for list in &lists {
        let flooded = |count, long| Shape { flooded: list.path.clone(), count, long, has_null_lists: false };
        shapes.push(flooded(if list.has_only_numbers { NUMBERS } else { STRUCTS }, None));
        shapes.push(flooded(UNDER_LONG_NAMES, Some(Path::new())));
        if list.has_only_numbers {
            let named = lists.iter().filter(|other| other.has_text && !list.path.starts_with(&other.path));
            shapes.extend(named.map(|other| flooded(NUMBERS, Some(other.path.clone()))));
        }
    }
    shapes
}

pub struct Flood {
    pub description: String,
    /// Without its size.
    pub frame: Vec<u8>,
}

fn layouts_of(key: i16, version: i16) -> &'static Layouts {
    layouts(Head { key, version, correlation: 0 }).unwrap()
}

fn frame(key: i16, version: i16, shape: &Shape) -> Vec<u8> {
    let Layouts { header, body } = layouts_of(key, version);
    let mut frame = Vec::new();
    Shape::default().write(header, &[], &mut frame);
    frame[..4].copy_from_slice(&[key.to_be_bytes(), version.to_be_bytes()].concat());
    shape.write(body, &[], &mut frame);
    frame
}

/// With as many items as it takes to still reach the handler.
fn largest(key: i16, version: i16, mut shape: Shape) -> Flood {
    while shape.count > 100 && !parses(frame(key, version, &shape).into()) {
        shape.count /= 2;
    }
    Flood { description: format!("API {key} with {shape:?}"), frame: frame(key, version, &shape) }
}

/// For the newest version of every API.
pub fn all() -> impl Iterator<Item = Flood> {
    API_VERSIONS.iter().flat_map(|&(key, _, version)| {
        shapes(&layouts_of(key, version).body).into_iter().map(move |shape| largest(key, version, shape))
    })
}

/// Requests that name nothing, with empty lists and with null ones.
pub fn asking_for_all(key: i16, version: i16) -> [Vec<u8>; 2] {
    [false, true].map(|has_null_lists| frame(key, version, &Shape { has_null_lists, ..Shape::default() }))
}
