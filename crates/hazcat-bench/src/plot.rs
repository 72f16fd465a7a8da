//! A table as an SVG picture.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::{Chart, Figure, Report, Table, Target, number, plain};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 860;
const HEADING: i32 = 70;
/// The height of a row of bars.
const ROW: i32 = 26;
const INK: RGBColor = RGBColor(0x22, 0x26, 0x2b);
const FAINT: RGBColor = RGBColor(0x6b, 0x72, 0x7c);
const GRID: RGBColor = RGBColor(0xe3, 0xe6, 0xea);
/// By a contender's place in its case. They stay distinct with the common kinds of colour blindness.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x8a, 0x91, 0x9b),
    RGBColor(0x00, 0x9e, 0x73),
];

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

fn style(size: i32, colour: &RGBColor, anchor: HPos) -> TextStyle<'_> {
    ("sans-serif", size).into_font().color(colour).pos(Pos::new(anchor, VPos::Center))
}

/// Writes one file for each of the report's tables.
pub fn write_all(report: &Report, directory: &Path) -> Result<()> {
    for table in &report.tables {
        let id = &table.id;
        let fits = !id.is_empty() && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        ensure!(
            fits,
            "a table's id names its file, so {id:?} may have only letters, digits and '-'"
        );
        let path = directory.join(format!("{id}.svg"));
        let svg = draw(report, table).with_context(|| format!("cannot draw table {id:?}"))?;
        std::fs::write(&path, svg).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

fn figures(table: &Table) -> impl Iterator<Item = &Figure> {
    table.cases.iter().flat_map(|case| &case.figures)
}

fn draw(report: &Report, table: &Table) -> Result<String> {
    let sane = |f: &Figure| {
        [f.value.low, f.value.median, f.value.high].iter().all(|v| (0.0..1e18).contains(v))
    };
    ensure!(
        figures(table).count() > 0 && figures(table).all(sane),
        "its figures are missing or out of range"
    );
    let labels = table.cases.iter().filter(|case| !case.label.is_empty()).count();
    let (height, unit) = match table.chart {
        Chart::Bars => ((figures(table).count() + labels) as i32 * ROW + 16, table.unit.as_str()),
        Chart::Lines | Chart::Shares => (380, table.unit.as_str()),
        Chart::Ratios => (380, "ratio"),
    };
    let mut svg = String::new();
    {
        let size = (WIDTH as u32, (HEADING + height) as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let title = plain(&format!("{} ({unit})", table.title));
        page.draw_text(&title, &style(22, &INK, HPos::Left), (20, 24))?;
        let subtitle = format!("Medians and quartiles. {}", report.machine);
        page.draw_text(&subtitle, &style(14, &FAINT, HPos::Left), (20, 48))?;
        let body = page.split_vertically(HEADING).1;
        match table.chart {
            Chart::Bars => bars(&body, table)?,
            Chart::Lines => {
                lines(&body, table, decades(table).log_scale(), SeriesLabelPosition::UpperLeft)?
            }
            Chart::Shares => lines(&body, table, 0.0..102.0, SeriesLabelPosition::LowerLeft)?,
            Chart::Ratios => ratios(&body, table)?,
        }
        page.present()?;
    }
    Ok(svg)
}

fn bars(area: &Area<'_>, table: &Table) -> Result<()> {
    let longest = figures(table).map(|figure| figure.contender.chars().count()).max().unwrap_or(0);
    let left = 40 + 7 * longest.min(50) as i32;
    let most = figures(table).map(|figure| figure.value.high).fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| left + (value.min(most) / most * f64::from(WIDTH - 80 - left)) as i32;
    let mut y = ROW / 2;
    for case in &table.cases {
        if !case.label.is_empty() {
            area.draw_text(&plain(&case.label), &style(16, &FAINT, HPos::Left), (20, y + 2))?;
            y += ROW;
        }
        for (index, Figure { contender, value, .. }) in case.figures.iter().enumerate() {
            area.draw_text(&plain(contender), &style(16, &INK, HPos::Right), (left - 10, y))?;
            let corners = [(left, y - 9), (x(value.median).max(left + 1), y + 9)];
            area.draw(&Rectangle::new(corners, colour(index).filled()))?;
            area.draw(&PathElement::new([(x(value.low), y), (x(value.high), y)], INK))?;
            let end = (x(value.high) + 8, y);
            area.draw_text(&number(value.median), &style(16, &INK, HPos::Left), end)?;
            y += ROW;
        }
    }
    Ok(())
}

fn with_commas(value: f64) -> String {
    let mut text = number(value);
    let whole_digits = text.find('.').unwrap_or(text.len());
    for at in (1..=whole_digits.saturating_sub(1) / 3).map(|group| whole_digits - 3 * group) {
        text.insert(at, ',');
    }
    text
}

fn decades(table: &Table) -> Range<f64> {
    let least = figures(table).map(|figure| figure.value.low).fold(f64::MAX, f64::min).max(1e-9);
    let most = figures(table).map(|figure| figure.value.high).fold(least, f64::max);
    10f64.powf(least.log10().floor())..10f64.powf(most.log10().floor() + 1.0)
}

fn lines<Y>(area: &Area<'_>, table: &Table, scale: Y, corner: SeriesLabelPosition) -> Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let last = table.cases.len() as f64 - 1.0;
    let mut chart = ChartBuilder::on(area)
        .margin_right(30)
        .margin_top(10)
        .x_label_area_size(40)
        .y_label_area_size(100)
        .build_cartesian_2d(-0.2..last + 0.2, scale)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .disable_x_axis()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(("sans-serif", 15, &FAINT))
        .y_label_formatter(&|value| with_commas(*value))
        .draw()?;
    let bottom = chart.y_range().start;
    chart.draw_series(table.cases.iter().zip(0..).map(|(case, x)| {
        let label = Text::new(plain(&case.label), (0, 18), style(15, &FAINT, HPos::Center));
        EmptyElement::at((f64::from(x), bottom)) + label
    }))?;
    for (index, first) in table.cases[0].figures.iter().enumerate() {
        let colour = colour(index);
        let points = table.cases.iter().zip(0..);
        let points =
            points.filter_map(|(case, x)| Some((f64::from(x), case.figures.get(index)?.value)));
        let medians = points.clone().map(|(x, value)| (x, value.median));
        chart
            .draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?
            .label(plain(&first.contender))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(3)));
        chart.draw_series(
            points.map(|(x, v)| PathElement::new([(x, v.low), (x, v.high)], colour)),
        )?;
    }
    let mut legend = chart.configure_series_labels();
    legend.position(corner).background_style(WHITE.mix(0.7));
    Ok(legend.label_font(("sans-serif", 16, &INK)).draw()?)
}

fn ratios(area: &Area<'_>, table: &Table) -> Result<()> {
    let rivals = table.cases.iter().filter_map(|case| case.figures.get(1));
    let mut columns: Vec<_> = rivals.filter_map(|rival| Some((rival.ratio?, rival))).collect();
    columns.sort_by(|a, b| a.0.median.total_cmp(&b.0.median));
    let rival = &columns.first().context("it has no ratios")?.1.contender;
    let first = figures(table).next().map_or("", |figure| &figure.contender);
    let top = columns.iter().map(|(ratio, _)| ratio.median).fold(1.1, f64::max).min(1e6) * 1.2;
    let count = columns.len() as f64;
    let mut chart = ChartBuilder::on(area)
        .margin_right(30)
        .margin_top(10)
        .x_label_area_size(40)
        .y_label_area_size(70)
        .build_cartesian_2d(0.0..count, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .x_labels(0)
        .x_desc(plain(&format!("{first} ÷ {rival}. Each column is a case; below 1 is faster")))
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(("sans-serif", 15, &FAINT))
        .draw()?;
    // Cases that have the same target have the same colour.
    let mut targets: Vec<Option<Target>> = Vec::new();
    for (_, rival) in &columns {
        if !targets.contains(&rival.target) {
            targets.push(rival.target);
        }
    }
    for (index, target) in targets.into_iter().enumerate() {
        let fill = colour(index).filled();
        let group = columns.iter().zip(0..).filter(|((_, rival), _)| rival.target == target);
        let group = group.map(|((ratio, _), x)| (f64::from(x), *ratio));
        let column = |(x, median)| Rectangle::new([(x + 0.1, 0.0), (x + 0.9, median)], fill);
        chart
            .draw_series(group.clone().map(|(x, ratio)| column((x, ratio.median))))?
            .label(target.map_or("no target".into(), |target| format!("target: {target}")))
            .legend(move |(x, y)| Rectangle::new([(x, y - 6), (x + 16, y + 6)], fill));
        chart.draw_series(
            group.map(|(x, r)| PathElement::new([(x + 0.5, r.low), (x + 0.5, r.high)], INK)),
        )?;
    }
    chart.draw_series([PathElement::new([(0.0, 1.0), (count, 1.0)], INK)])?;
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE);
    Ok(legend.label_font(("sans-serif", 16, &INK)).draw()?)
}
