//! The keys with which `dev` breaks its own cluster.

use crate::dev_controls::DevControls;
use crate::output::or_dash;
use anyhow::Result;
use minikafka_console::dev::{Command, Process, State};

pub struct Controls<'a> {
    dev: &'a DevControls,
    /// Of the first node.
    address: String,
    chosen: u16,
}

impl<'a> Controls<'a> {
    pub fn new(dev: &'a DevControls, address: String) -> Self {
        Self { dev, address, chosen: 1 }
    }

    pub(super) fn press(&mut self, key: char) -> Result<()> {
        let id = self.chosen;
        let state = self.dev.state();
        self.dev.obey(match key {
            '1'..='9' => {
                self.chosen = (key as u16 - '0' as u16).min(state.processes.len() as u16);
                Command::Look
            }
            'k' => Command::Kill(id),
            'p' if state.process(id) == Some(Process::Paused) => Command::Resume(id),
            'p' => Command::Pause(id),
            'r' => Command::Restart(id),
            'l' if state.is_writing => Command::StopLoad,
            'l' => Command::StartLoad,
            _ => Command::Look,
        })
    }

    pub(super) fn lines(&mut self) -> Vec<String> {
        let Self { address, chosen: id, .. } = &*self;
        let state = self.dev.state();
        let State { acknowledged, failed, longest_pause_ms, .. } = state;
        let [lost, doubled] = [state.lost, state.doubled].map(or_dash);
        let process = state.process(*id).map_or("", Process::name);
        let toggle = if state.is_writing { "stop" } else { "start" };
        vec![
            format!("broker {address}   console http://{address}/console"),
            format!(
                "acknowledged {acknowledged}  lost {lost}  doubled {doubled}  failed {failed}  longest pause {longest_pause_ms} ms"
            ),
            format!("node {id} ({process}): k kill  p pause  r restart   1-9 choose   l {toggle} load"),
        ]
    }
}
