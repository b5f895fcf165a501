//! The headers of a message. The client's own reader panics on a name that is not UTF-8.
#![expect(unsafe_code, reason = "only librdkafka's own calls give a name as bytes")]

use std::ffi::CStr;
use std::{ptr, slice};

use bytes::Bytes;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

pub fn read(message: &BorrowedMessage) -> Vec<(String, Bytes)> {
    let (mut headers, mut all) = (ptr::null_mut(), Vec::new());
    let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the message owns the list, its C strings and its values, and outlives this call. Each
    // pointer is read only once a call has filled it in, and a value is null or has its length.
    unsafe {
        let has_some = rd_kafka_message_headers(message.ptr(), &mut headers) == FOUND;
        while has_some
            && rd_kafka_header_get_all(headers, all.len(), &mut name, &mut value, &mut len) == FOUND
        {
            let bytes: &[u8] =
                if value.is_null() { &[] } else { slice::from_raw_parts(value.cast(), len) };
            all.push((
                CStr::from_ptr(name).to_string_lossy().into(),
                Bytes::copy_from_slice(bytes),
            ));
        }
    }
    all
}
