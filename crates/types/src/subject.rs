//! A certificate's subject as Java writes it, which is how Kafka's ACLs name it.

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

/// One DER value.
struct Der<'a> {
    tag: u8,
    contents: &'a [u8],
    whole: &'a [u8],
}

fn take<'a>(data: &mut &'a [u8]) -> Option<Der<'a>> {
    let before = *data;
    let head = data.split_off(..2)?;
    let length = match head[1] {
        long @ 0x81..=0x82 => {
            data.split_off(..usize::from(long & 3))?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte))
        }
        short => short.into(),
    };
    let contents = data.split_off(..length)?;
    Some(Der { tag: head[0], contents, whole: &before[..before.len() - data.len()] })
}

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

fn text_of(value: &Der) -> Option<String> {
    const UTF8: u8 = 12;
    const PRINTABLE: u8 = 19;
    const TELETEX: u8 = 20;
    const IA5: u8 = 22;
    const BMP: u8 = 30;
    match value.tag {
        UTF8 | PRINTABLE | IA5 => String::from_utf8(value.contents.into()).ok(),
        TELETEX => Some(value.contents.iter().copied().map(char::from).collect()),
        BMP => String::from_utf16(&Vec::from_iter(
            value.contents.as_chunks().0.iter().map(|unit| u16::from_be_bytes(*unit)),
        ))
        .ok(),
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

fn attribute(mut data: &[u8]) -> Option<String> {
    let number = dotted(take(&mut data)?.contents)?;
    let value = take(&mut data)?;
    let name = NAMES.iter().find(|(known, _)| *known == number).map(|(_, name)| *name);
    let hex = || value.whole.iter().fold("#".to_owned(), |hex, byte| format!("{hex}{byte:02x}"));
    let shown = name.and_then(|_| text_of(&value)).map_or_else(hex, |text| escaped(&text));
    Some(format!("{}={shown}", name.unwrap_or(&number)))
}

/// The attributes of each part. The last part comes first.
fn parts(mut subject: &[u8]) -> Option<Vec<Vec<String>>> {
    let mut parts = Vec::new();
    while !subject.is_empty() {
        let mut set = take(&mut subject)?.contents;
        let mut attributes = Vec::new();
        while !set.is_empty() {
            attributes.push(attribute(take(&mut set)?.contents)?);
        }
        parts.insert(0, attributes);
    }
    Some(parts)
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
    let subject = take(&mut &bytes[..]).unwrap().contents;
    assert_eq!(
        distinguished_name(subject).unwrap(),
        r"1.2.840.113549.1.9.1=#16056140622e63,CN=Ann \#1\, é+UID=ann,2.5.4.5=#130137,STREET=x,DC=org"
    );
}
