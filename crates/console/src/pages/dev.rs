//! Under `dev` alone: the buttons that break the cluster, and the load that shows what that costs.

use crate::dev::{Command, Process, State};
use crate::widgets::{count, figure, measured};
use crate::{GLANCE_MS, PageRequest, Params, ROOT};
use maud::{Markup, html};
use minikafka_inspect::Figure;
use minikafka_runtime::within;
use minikafka_types::{Result, ensure, error};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

async fn tell(page_request: &PageRequest<'_>, command: Command) -> Result<State> {
    let socket = page_request.console.settings.dev_controls.as_ref();
    let socket =
        socket.ok_or_else(|| error!(InvalidRequest, "only the nodes of `minikafka dev` take such commands"))?;
    let exchange = async {
        let mut stream = tokio::net::UnixStream::connect(socket).await?;
        stream.write_all(command.to_string().as_bytes()).await?;
        stream.shutdown().await?;
        let mut answer = String::new();
        stream.take(4096).read_to_string(&mut answer).await.map(|_| answer)
    };
    let answer = exchange.await.map_err(|cause| error!(Network, "`minikafka dev` does not answer: {cause}"))?;
    State::from_line(&answer).ok_or_else(|| error!(Unknown, "`minikafka dev` says: {answer}"))
}

pub async fn look(page_request: &PageRequest<'_>) -> Option<State> {
    page_request.console.settings.dev_controls.as_ref()?;
    within(GLANCE_MS, tell(page_request, Command::Look)).await?.ok()
}

/// Whether a node would be left to serve the page, and so to undo it.
fn is_undoable(state: &State, command: Command) -> bool {
    let (Command::Kill(id) | Command::Pause(id)) = command else { return true };
    (1..).zip(&state.processes).any(|(other, process)| other != id && *process == Process::Running)
}

pub async fn obey(page_request: &PageRequest<'_>, form: &Params) -> Result<String> {
    let command = Command::parse(form.get("command")).ok_or_else(|| error!(InvalidRequest, "that is no command"))?;
    let state = tell(page_request, Command::Look).await?;
    ensure!(is_undoable(&state, command), InvalidRequest, "that would leave no node to serve this page");
    tell(page_request, command).await.map(|_| ROOT.into())
}

/// Each keeps its place, or a second click would hit another.
fn button(state: &State, process: Process, command: Command, label: &str) -> Markup {
    let is_possible = process != Process::Dead || matches!(command, Command::Restart(_));
    html! { button name="command" value=(command) disabled[!is_possible || !is_undoable(state, command)] { (label) } }
}

pub fn buttons(page_request: &PageRequest, state: &State, node: i32) -> Markup {
    let id = node as u16;
    html! {
        @if let Some(process) = state.process(id).filter(|_| page_request.is_writable()) {
            form.bar method="post" action=(ROOT) data-in-place {
                (button(state, process, Command::Kill(id), "Kill"))
                @if process == Process::Paused { (button(state, process, Command::Resume(id), "Resume")) }
                @else { (button(state, process, Command::Pause(id), "Pause")) }
                (button(state, process, Command::Restart(id), "Restart"))
                @if process != Process::Running { span.quiet { (process.name()) } }
            }
        }
    }
}

pub fn load(page_request: &PageRequest, state: &State) -> Markup {
    let (command, label) = if state.is_writing {
        (Command::StopLoad, "Stop the load")
    } else {
        (Command::StartLoad, "Start a checked load")
    };
    html! {
        section #load .card.load aria-label="The checked load" {
            @if page_request.is_writable() { form method="post" action=(ROOT) data-in-place { button.primary name="command" value=(command) { (label) } } }
            dl.figures {
                (figure("Acknowledged", count(state.acknowledged), false))
                (figure("Lost", measured(Figure::from(state.lost), count), state.lost > Some(0)))
                (figure("Doubled", measured(Figure::from(state.doubled), count), state.doubled > Some(0)))
                (figure("Failed", count(state.failed), state.failed > 0))
                (figure("Longest pause", format!("{} ms", count(state.longest_pause_ms)), false))
            }
        }
    }
}
