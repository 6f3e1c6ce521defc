//! The live view of a cluster in a terminal.

mod controls;
mod draw;
mod scene;

pub use controls::Controls;

use anyhow::Result;
use minikafka_client::Client;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use std::io::IsTerminal;
use std::time::Duration;

pub fn is_possible() -> bool {
    std::io::stdout().is_terminal()
        && std::io::stdin().is_terminal()
        && std::env::var("TERM").is_ok_and(|term| term != "dumb")
}

/// What the person at the keyboard has chosen.
#[derive(Default)]
struct Choices {
    scroll: usize,
    filter: String,
    typing: bool,
    colour: bool,
}

impl Choices {
    /// Gives back a key that is not the view's own.
    fn press(&mut self, key: KeyCode) -> Option<KeyCode> {
        match key {
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Down => self.scroll = self.scroll.saturating_add(1),
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(20),
            KeyCode::PageDown => self.scroll = self.scroll.saturating_add(20),
            KeyCode::Home => self.scroll = 0,
            KeyCode::End => self.scroll = usize::MAX,
            KeyCode::Enter => self.typing = false,
            KeyCode::Esc => {
                self.typing = false;
                self.filter.clear();
            }
            KeyCode::Backspace if self.typing => {
                self.filter.truncate(self.filter.floor_char_boundary(self.filter.len().saturating_sub(1)))
            }
            KeyCode::Char(letter) if self.typing => self.filter.push(letter),
            KeyCode::Char('/') => self.typing = true,
            _ => return Some(key),
        }
        None
    }
}

/// Gives the terminal back however the view ends.
struct Screen(ratatui::DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        ratatui::restore();
    }
}

/// Shows the view until q, Ctrl-C or SIGTERM.
pub async fn show(client: &Client, mut controls: Option<Controls<'_>>) -> Result<()> {
    let scene = std::sync::Arc::default();
    let mut stop = std::pin::pin!(crate::args::interrupted()?);
    let _watchers = scene::watch(client, &scene);
    let mut choices =
        Choices { colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()), ..Choices::default() };
    let mut screen = Screen(ratatui::try_init()?);
    let mut changes = scene.subscribe();
    let (pressed, mut input) = tokio::sync::mpsc::channel(64);
    std::thread::spawn(move || while event::read().is_ok_and(|event| pressed.blocking_send(event).is_ok()) {});
    loop {
        let extra = controls.as_mut().map(Controls::lines).unwrap_or_default();
        screen.0.draw(|frame| {
            draw::all(frame, &changes.borrow_and_update(), &mut choices, &extra, minikafka_runtime::now_ms())
        })?;
        let event = tokio::select! {
            () = &mut stop => return Ok(()),
            event = input.recv() => event,
            _ = tokio::time::timeout(Duration::from_millis(500), changes.changed()) => continue,
        };
        match event {
            None | Some(Event::Key(KeyEvent { code: KeyCode::Char('c'), modifiers: KeyModifiers::CONTROL, .. })) => {
                return Ok(());
            }
            Some(Event::Key(KeyEvent { code, kind: KeyEventKind::Press, .. })) => {
                match (choices.press(code), &mut controls) {
                    (Some(KeyCode::Char('q')), _) => return Ok(()),
                    (Some(KeyCode::Char(letter)), Some(controls)) => controls.press(letter)?,
                    _ => {}
                }
            }
            _ => {}
        }
    }
}
