//! The small formats that travel with an event, a deploy or a log.

use std::collections::BTreeMap;
use std::path::Component;

use serde_json::{from_value, json};
use tactus_model::attributes::{self, ReplyPart};
use tactus_model::{
    Bundle, BundledFile, Layout, Rate, RunId, Secrets, normalize, parse_time, show_time, tables,
};
use tactus_protocol::{tag_line, untag_line};

use crate::Dice;

pub fn envelope(data: &[u8]) {
    let dice = &mut Dice::new(data);
    dice.pick(&[entries, tables, run_id, time, layout, secrets, log_line])(dice);
}

/// Words of a format's own, with now and then any bytes between them.
fn mixture(dice: &mut Dice, words: &[&str], most: usize) -> Vec<u8> {
    let piece = |dice: &mut Dice| match dice.below(8) {
        0 => dice.bytes(4),
        _ => dice.pick(words).into(),
    };
    (0..dice.below(most + 1)).flat_map(|_| piece(dice)).collect()
}

fn text(dice: &mut Dice, words: &[&str], most: usize) -> String {
    String::from_utf8_lossy(&mixture(dice, words, most)).into()
}

fn entries(dice: &mut Dice) {
    let keys = ["tactus.timing\0", "response.status\0", "response.header.", "content-type\0"];
    let others = ["\0", "\0", "a", "TE\0", "Content-Length\0", "204\0", "101\0", "1 2\0", "\r\n"];
    let encoded = mixture(dice, &[&keys[..], &others].concat(), 24);
    let (mut again, mut last) = (Vec::new(), BTreeMap::new());
    for (key, value) in attributes::entries(&encoded) {
        attributes::push(&mut again, key, value);
        last.insert(key, value);
        match ReplyPart::of(key, value) {
            Ok(ReplyPart::Status(status)) => assert!((200..600).contains(&status.as_u16())),
            Ok(ReplyPart::Header(name, _)) => {
                assert!(name != "te" && name != "content-length");
                assert!(!value.contains(&b'\r') && !value.contains(&b'\n'));
            }
            _ => {}
        }
    }
    let unfinished = encoded.strip_prefix(&*again).unwrap();
    assert!(unfinished.iter().filter(|&&byte| byte == 0).count() < 2);
    assert!(last.iter().all(|(key, value)| attributes::get(&encoded, key) == Some(value)));
    let notes = attributes::entries(&encoded).count() - attributes::public(&encoded).count();
    assert!(attributes::timings(&encoded).count() <= notes);
}

fn tables(dice: &mut Dice) {
    let table = dice.bytes(100);
    let parts: Vec<_> = tables::parts(&table).collect();
    assert_eq!(parts.len(), table.len() / size_of::<[usize; 3]>());
    assert!(parts.iter().flat_map(|part| &part.1).all(|range| range.start <= range.end));
    assert!(tables::parts(&tables::write_parts(parts.iter().cloned())).eq(parts));

    let (count, mut again) = (table.len() / tables::ELEMENT_SIZE, Vec::new());
    let elements = (0..).map_while(|index| tables::element(&table, index));
    elements.for_each(|range| tables::push_element(&mut again, range));
    assert_eq!(again, table[..count * tables::ELEMENT_SIZE]);
    let index = dice.number(16) as usize;
    assert_eq!(tables::element(&table, index).is_some(), index < count);
}

fn run_id(dice: &mut Dice) {
    let bits = dice.any();
    assert_eq!(RunId::new(bits).to_string().parse::<RunId>().unwrap().bits(), bits);
    let text = text(dice, &["0123456789abcdef", "FEDCBA9876543210", "+123456789abcdef"], 3);
    let is_id = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let read = text.parse().ok().map(|id: RunId| id.to_string());
    assert_eq!(read, is_id.then(|| text.to_lowercase()));
}

fn time(dice: &mut Dice) {
    let numbers = ["0", "1", "25", ".5", "999999999", "1000000000", "18446744073709551615"];
    let units = ["ns", "us", "µs", "ms", "s", "m", "h", "d", "y", " "];
    let term = |dice: &mut Dice| text(dice, &numbers, 2) + dice.pick(&units);
    let text: String = (0..=dice.below(3)).map(|_| term(dice)).collect();
    if let Some(time) = parse_time(&text) {
        assert!(parse_time(&show_time(time).to_string()).is_none_or(|again| again == time));
    }
    // A rate goes to workers as text, in the plan.
    if let Ok(rate) = from_value::<Rate>(json!(format!("1/{text}"))) {
        assert_eq!(from_value::<Rate>(json!(rate)).ok(), Some(rate), "{text}");
    }
    let ms = dice.any::<u32>();
    assert_eq!(parse_time(&format!("{ms}ms")).unwrap().as_millis(), u128::from(ms));
}

fn layout(dice: &mut Dice) {
    let mut files = BTreeMap::new();
    for _ in 0..dice.below(4) {
        let path = text(dice, &["/", "../", "..", ".", "a", "b/", ".workflow/", ".absolute/"], 8);
        let plain = normalize(&path);
        assert_eq!(normalize(&plain), plain);
        let file = BundledFile { digest: [0; 32].into(), executable: false };
        files.insert(dice.pick(&[&plain, &plain, &path]).clone(), file);
    }
    let bundle = Bundle { source: String::new(), files };
    let Ok(layout) = Layout::new("/top".into(), &bundle) else { return };
    for path in bundle.files.keys() {
        let place = layout.place(path);
        let inside = place.strip_prefix("/top").unwrap();
        assert!(inside.file_name().is_some(), "{path}");
        assert!(inside.components().all(|part| matches!(part, Component::Normal(_))), "{path}");
        if !path.starts_with('/') {
            let meant = format!("{}/{path}", layout.working_folder().display());
            assert_eq!(place.to_str(), Some(&*normalize(&meant)));
        }
    }
}

fn secrets(dice: &mut Dice) {
    // No letter of `[secret A]`, which stands in for a value.
    let words = ["x", "y", "é", "xyxy", "yyyy", " ", "\n", "\r\n"];
    let [a, b] = [(); 2].map(|()| dice.phrase(&words, 6));
    let text = dice.phrase(&[&words[..], &[&a, &b]].concat(), 12);
    let secrets = Secrets([("A".into(), a.clone()), ("B".into(), b.clone())].into());
    let redacted = secrets.redact(&text);
    let lines = || a.lines().chain(b.lines()).map(str::trim).filter(|line| line.len() >= 4);
    assert!(!lines().any(|line| redacted.contains(line)), "{redacted}");
    // Away from the ends, where a part of a line counts too, nothing else is touched.
    let text = format!("<{text}>");
    assert_eq!(secrets.redact(&text) != text, lines().any(|line| text.contains(line)));
}

fn log_line(dice: &mut Dice) {
    let line = text(dice, &["\x1f", "a", "é"], 8);
    match untag_line(&line) {
        (bare, None) => assert_eq!(bare, line),
        (bare, Some((stage, text))) => {
            let again = [bare.as_bytes(), &tag_line(stage, text.as_bytes())].concat();
            assert_eq!(again, [&line, "\n"].concat().as_bytes());
        }
    }
    // No text can pass for another stage's.
    let tagged = String::from_utf8(tag_line("stage", line.as_bytes())).unwrap();
    assert_eq!(untag_line(&tagged[..tagged.len() - 1]), ("", Some(("stage", &*line))));
}
