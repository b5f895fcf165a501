//! Line plots, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

const SIZE: (u32, u32) = (960, 260);
const INK: RGBColor = RGBColor(0x57, 0x60, 0x6a);
const GRID: RGBColor = RGBColor(0xe4, 0xe8, 0xec);

pub struct Line {
    pub label: &'static str,
    pub color: RGBColor,
    pub width: u32,
    /// A point with no height is a gap.
    pub points: Vec<(f64, Option<f64>)>,
}

pub struct Axis {
    range: Range<f64>,
    is_logarithmic: bool,
    ticks: Vec<f64>,
    label: fn(f64) -> String,
}

impl Axis {
    /// From zero to the first round number that is not below `highest`.
    pub fn linear(highest: f64, label: fn(f64) -> String) -> Self {
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let step = round_numbers().find(|step| step * 6.0 >= highest).unwrap_or(highest);
        let ticks = (0..=(highest / step - 1e-9).ceil() as u32).map(|n| f64::from(n) * step);
        Self::new(ticks.collect(), false, label)
    }

    /// Between the round numbers around `values`.
    pub fn logarithmic(
        values: impl Iterator<Item = f64> + Clone,
        label: fn(f64) -> String,
    ) -> Self {
        let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        let is_wide = high / low > 300.0;
        let round: Vec<_> = round_numbers().step_by(if is_wide { 3 } else { 1 }).collect();
        let last = round.partition_point(|&it| it <= high).clamp(1, round.len() - 1);
        let first = round.partition_point(|&it| it <= low).clamp(1, last) - 1;
        Self::new(round[first..=last].into(), true, label)
    }

    /// From 1, with a tick at each of so many powers of ten.
    pub fn decades(count: i32, label: fn(f64) -> String) -> Self {
        Self::new((0..=count.max(1)).map(|power| 10f64.powi(power)).collect(), true, label)
    }

    pub fn ends(&self) -> [f64; 2] {
        [self.range.start, self.range.end]
    }

    fn new(ticks: Vec<f64>, is_logarithmic: bool, label: fn(f64) -> String) -> Self {
        Self { range: ticks[0]..ticks[ticks.len() - 1], is_logarithmic, ticks, label }
    }
}

/// 1, 2 and 5 in each decade.
fn round_numbers() -> impl Iterator<Item = f64> {
    (-3..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let scale = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        RangedCoordf64::from(scale(self.range.start)..scale(self.range.end))
            .map(&scale(*value), pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        (self.label)(*value)
    }
}

/// Its only text is the labels of the axes.
pub fn draw(across: Axis, up: Axis, lines: &[Line]) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(12)
            .margin_right(36)
            .x_label_area_size(28)
            .y_label_area_size(76)
            .build_cartesian_2d(across, up)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(("sans-serif", 16).into_font().color(&INK))
            .draw()?;
        for Line { color, width, points, .. } in lines {
            for stretch in points.split(|(_, height)| height.is_none()) {
                let points = stretch.iter().filter_map(|&(x, height)| Some((x, height?)));
                // A point between two gaps has no line to show it.
                let dot = if stretch.len() == 1 { width + 1 } else { 0 };
                chart.draw_series(
                    LineSeries::new(points, color.filled().stroke_width(*width)).point_size(dot),
                )?;
            }
        }
        area.present()?;
    }
    Ok(svg)
}
