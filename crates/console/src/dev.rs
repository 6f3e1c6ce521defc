//! What `dev` and the consoles of its nodes tell each other: one line for a command, and one for the state after it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Look,
    Kill(u16),
    Pause(u16),
    Resume(u16),
    Restart(u16),
    StartLoad,
    StopLoad,
}

impl Command {
    pub fn parse(line: &str) -> Option<Self> {
        let (verb, node) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        Some(match verb {
            "look" => Self::Look,
            "kill" => Self::Kill(node.parse().ok()?),
            "pause" => Self::Pause(node.parse().ok()?),
            "resume" => Self::Resume(node.parse().ok()?),
            "restart" => Self::Restart(node.parse().ok()?),
            "start-load" => Self::StartLoad,
            "stop-load" => Self::StopLoad,
            _ => return None,
        })
    }
}

impl std::fmt::Display for Command {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Look => write!(out, "look"),
            Self::Kill(node) => write!(out, "kill {node}"),
            Self::Pause(node) => write!(out, "pause {node}"),
            Self::Resume(node) => write!(out, "resume {node}"),
            Self::Restart(node) => write!(out, "restart {node}"),
            Self::StartLoad => write!(out, "start-load"),
            Self::StopLoad => write!(out, "stop-load"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Process {
    Running,
    Paused,
    Dead,
}

impl Process {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Dead => "dead",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// By node id, from 1.
    pub processes: Vec<Process>,
    pub is_writing: bool,
    pub acknowledged: u64,
    pub failed: u64,
    pub longest_pause_ms: u64,
    /// These two are absent while the load cannot be read back.
    pub lost: Option<u64>,
    pub doubled: Option<u64>,
}

impl State {
    pub fn process(&self, node: u16) -> Option<Process> {
        self.processes.get(usize::from(node).checked_sub(1)?).copied()
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn from_line(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok()
    }
}
