//! A certificate's subject as Java writes it, which is how Kafka's ACLs name it.

use der::{Decode, Encode, Reader, SliceReader, Tag, Tagged, asn1::AnyRef};

/// The attributes that RFC 2253 has names for. Any other goes by its number, with its value in hex.
const NAMES: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The DER values that lie one after another in `bytes`.
pub fn der_values(bytes: &[u8]) -> der::Result<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(bytes)?;
    std::iter::from_fn(|| (!reader.is_finished()).then(|| AnyRef::decode(&mut reader))).collect()
}

/// The crate's own identifiers cannot hold a number of 128 bits, such as those under 2.25.
fn dotted(identifier: &[u8]) -> Option<String> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0u128, |sum, digit| Some(sum.checked_mul(128)? + u128::from(digit & 0x7f)))
    };
    let numbers: Vec<u128> = identifier.split_inclusive(|digit| *digit < 0x80).map(number).collect::<Option<_>>()?;
    // The first holds two.
    let (both, rest) = numbers.split_first()?;
    let first = (both / 40).min(2);
    Some([first, both - 40 * first].iter().chain(rest).map(u128::to_string).collect::<Vec<_>>().join("."))
}

fn text_of(value: AnyRef) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => String::from_utf8(bytes.into()).ok(),
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => value.decode_as::<der::asn1::BmpString>().ok().map(|text| text.to_string()),
        _ => None,
    }
}

fn escaped(text: &str) -> String {
    let is_space = |character| character == ' ' || character == '\r';
    let inner = text.len() - text.trim_start_matches(is_space).len()..text.trim_end_matches(is_space).len();
    let each = text.char_indices().map(|(place, character)| match character {
        '\0' => "\\00".into(),
        _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&place) => format!("\\{character}"),
        _ => character.to_string(),
    });
    each.collect()
}

fn attribute(pair: AnyRef) -> Option<String> {
    let [identifier, value] = der_values(pair.value()).ok()?[..] else { return None };
    let number = dotted(identifier.value())?;
    let encoded = value.to_der().ok()?;
    let name = NAMES.iter().find(|(known, _)| *known == number).map(|(_, name)| *name);
    let hex = || encoded.iter().fold("#".to_owned(), |hex, byte| format!("{hex}{byte:02x}"));
    let shown = name.and_then(|_| text_of(value)).map_or_else(hex, |text| escaped(&text));
    Some(format!("{}={shown}", name.unwrap_or(&number)))
}

/// The attributes of each part. The last part comes first.
fn parts(subject: &[u8]) -> Option<Vec<Vec<String>>> {
    let attributes = |set: AnyRef| der_values(set.value()).ok()?.into_iter().map(attribute).collect();
    der_values(subject).ok()?.into_iter().rev().map(attributes).collect()
}

pub fn distinguished_name(subject: &[u8]) -> Option<String> {
    Some(Vec::from_iter(parts(subject)?.iter().map(|attributes| attributes.join("+"))).join(","))
}

/// The most specific one.
pub fn common_name(subject: &[u8]) -> Option<String> {
    parts(subject)?.iter().flatten().find_map(|attribute| attribute.strip_prefix("CN=").map(Into::into))
}

/// The bytes and the name are what Java's `X500Principal` gives.
#[test]
fn a_subject_is_spelled_as_in_java() {
    let encoded = "306b31133011060a0992268993f22c64011916036f7267310a30080603550409130178310a30080603550405130137312630\
        1106035504030c0a416e6e2023312c20c3a93011060a0992268993f22c6401011303616e6e3114301206092a864886f70d01\
        090116056140622e63";
    let bytes: Vec<u8> =
        (0..encoded.len()).step_by(2).map(|at| u8::from_str_radix(&encoded[at..at + 2], 16).unwrap()).collect();
    let subject = der_values(&bytes).unwrap()[0].value();
    assert_eq!(
        distinguished_name(subject).unwrap(),
        r"1.2.840.113549.1.9.1=#16056140622e63,CN=Ann \#1\, é+UID=ann,2.5.4.5=#130137,STREET=x,DC=org"
    );
}
