//! A PNG file in; one byte of brightness for each pixel out, row by row.

use std::io::Cursor;

use png::{Decoder, DecodingError, Transformations};
use tactus_sdk::{Event, Result};

/// A few bytes of PNG can claim to be gigabytes of pixels.
const MAX_PIXELS: u64 = 4096 * 4096;

tactus_sdk::handler!(grey);

fn grey(event: &mut Event) -> Result {
    let (input, mut output) = event.split();
    let mut decoder = Decoder::new(Cursor::new(input));
    decoder.set_transformations(Transformations::normalize_to_color8());

    let (width, height) = decoder.read_header_info().map_err(unreadable)?.size();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(format!("a frame of {width}x{height} has over {MAX_PIXELS} pixels").into());
    }

    let mut reader = decoder.read_info().map_err(unreadable)?;
    let mut colours = vec![0; reader.output_buffer_size().ok_or("the frame is too large")?];
    let frame = reader.next_frame(&mut colours).map_err(unreadable)?;
    let pixels = colours[..frame.buffer_size()].chunks_exact(frame.color_type.samples());
    for (grey, pixel) in output.resize(pixels.len())?.iter_mut().zip(pixels) {
        *grey = brightness(pixel);
    }

    event.set("frame.width", &frame.width.to_string());
    event.set("frame.height", &frame.height.to_string());
    Ok(())
}

/// Luma by the weights of BT.601, in 256ths. Alpha is ignored.
fn brightness(pixel: &[u8]) -> u8 {
    match *pixel {
        [red, green, blue, ..] => {
            ((77 * u32::from(red) + 150 * u32::from(green) + 29 * u32::from(blue)) / 256) as u8
        }
        _ => pixel[0],
    }
}

fn unreadable(error: DecodingError) -> String {
    format!("cannot read the PNG file: {error}")
}
