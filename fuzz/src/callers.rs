//! What callers send, beyond HTTP itself: a structured CloudEvent, and an attached program's memory.

use tactus_attach::{ARENAS, Answer, Counter, MAX_TEXT, Request};
use tactus_model::attributes;
use tactus_shm::{Mapping, Shared};
use tactus_trigger::http::open_envelope;

use crate::Dice;

pub fn cloudevent(data: &[u8]) {
    let mut encoded = Vec::new();
    let Ok(body) = open_envelope(data, &mut encoded) else { return };
    assert!(body.len() <= data.len() && str::from_utf8(&encoded).is_ok());
    let mut again = Vec::new();
    for (key, value) in attributes::entries(&encoded) {
        assert!(key.starts_with(b"ce.") || key == attributes::CONTENT_TYPE.as_bytes());
        attributes::push(&mut again, key, value);
    }
    assert_eq!(again, encoded);
    assert!(attributes::get(&encoded, b"ce.id").is_some_and(|id| !id.is_empty()));
}

pub fn attach(data: &[u8]) {
    let dice = &mut Dice::new(data);
    let (counter, file) = Shared::<Counter>::create("fuzz").unwrap();
    let (id, len) = (dice.any(), dice.number(9000) as usize);
    let send = Request::Send { id, len, text: dice.number(9000) as usize, spins: dice.any() };
    for request in [Request::Borrow(len), send, Request::Release(id)] {
        assert!(counter.ask(request));
        assert_eq!(counter.take_request(), Some(request));
    }
    let [body, attributes, spare] = [(); 3].map(|()| {
        let start = dice.number(9000) as usize >> 8;
        start..start + dice.any::<u32>() as usize
    });
    let (status, sequence, is_new) = dice.any();
    let (arena, spare) = (dice.below(ARENAS), (dice.any(), spare));
    let answer = Answer { status, id, arena, body, attributes, sequence, spare, is_new };
    assert!(counter.answer(answer.clone()));
    assert_eq!(counter.take_answer(), Some(answer));

    let mut memory = Mapping::open(file).unwrap();
    while dice.has_more() {
        // Most writes land among the first ring's counts and slots.
        let at = dice.number(512) as usize % size_of::<Counter>();
        memory.bytes_mut(at..at + 1)[0] = dice.any();
        if let Some(Request::Send { text, .. }) = counter.take_request() {
            assert_eq!(counter.read_text(text).len(), text.min(MAX_TEXT));
        }
        assert!(counter.take_answer().is_none_or(|answer| answer.arena < ARENAS));
    }
}
