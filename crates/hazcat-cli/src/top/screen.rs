//! The full-screen view. Sampling has its own thread, so that a stopped node delays no key.

use std::{
    io::{self, Write},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::Result;
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::{Attribute, Print, SetAttribute},
    terminal::{self, Clear, ClearType},
};
use signal_hook::{consts::SIGINT, low_level::raise};

use super::{
    sampler::{Sample, Sampler},
    view,
};
use crate::interrupt::Interrupt;

/// The first sample is short, so that the screen is not empty for long.
const FIRST: Duration = Duration::from_millis(250);

pub fn run(mut sampler: Sampler, interval: Duration, interrupt: &Interrupt) -> Result<()> {
    let (sender, samples) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut next = FIRST.min(interval);
            while let Some(sample) = sampler.sample(next, interrupt).transpose()
                && sender.send(sample).is_ok()
            {
                next = interval;
            }
        });
        let outcome = Screen::enter().and_then(|screen| screen.show(samples, interrupt));
        // The sampler ends as at Ctrl-C.
        raise(SIGINT)?;
        outcome
    })
}

/// Gives the terminal back as it was when it is dropped.
struct Screen;

impl Screen {
    fn enter() -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    fn show(&self, samples: Receiver<Result<Sample>>, interrupt: &Interrupt) -> Result<()> {
        let (mut sample, mut first, mut page, mut is_stale) = (None, 0usize, 0, false);
        while !interrupt.has_come() {
            if let Some(new) = samples.try_iter().last() {
                (sample, is_stale) = (Some(new?), true);
            }
            if let Some(sample) = sample.as_ref().filter(|_| std::mem::take(&mut is_stale)) {
                page = self.draw(sample, &mut first)?;
            }
            if !event::poll(Duration::from_millis(50))? {
                continue;
            }
            is_stale = true;
            let Event::Key(key) = event::read()? else { continue };
            first = match key.code {
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Up | KeyCode::Char('k') => first.saturating_sub(1),
                KeyCode::Down | KeyCode::Char('j') => first.saturating_add(1),
                KeyCode::PageUp => first.saturating_sub(page),
                KeyCode::PageDown | KeyCode::Char(' ') => first.saturating_add(page),
                KeyCode::Home => 0,
                KeyCode::End => usize::MAX,
                _ => first,
            };
        }
        Ok(())
    }

    /// Draws from the `first` row on, which it keeps in range. Returns how many rows fit.
    fn draw(&self, sample: &Sample, first: &mut usize) -> Result<usize> {
        let (width, height) = terminal::size()?;
        let (width, page) = (usize::from(width), usize::from(height).saturating_sub(2));
        let lines = view::lines(sample, Some(width));
        let (head, rows) = (&lines[0], &lines[1..]);
        *first = rows.len().saturating_sub(page).min(*first);
        let foot = match rows.len() {
            0 => "No topics. q quits".into(),
            all => format!(
                "Rows {}-{} of {all}. Arrows scroll, q quits",
                *first + 1,
                all.min(*first + page)
            ),
        };
        let body = (*first..*first + page).map(|index| rows.get(index).map_or("", |row| row));
        let body = body.map(|row| {
            (row, if row.starts_with('/') { Attribute::Bold } else { Attribute::Reset })
        });
        let all = [(&**head, Attribute::Reverse)]
            .into_iter()
            .chain(body)
            .chain([(&*foot, Attribute::Dim)]);
        // In one write, so that it does not flicker.
        let mut frame = Vec::new();
        for (row, (line, style)) in (0..height).zip(all) {
            let line: String = line.chars().take(width).collect();
            queue!(
                frame,
                cursor::MoveTo(0, row),
                Clear(ClearType::CurrentLine),
                SetAttribute(style)
            )?;
            queue!(frame, Print(line), SetAttribute(Attribute::Reset))?;
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()?;
        Ok(page)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
