//! Drawing a scene. Whatever colour says, words say too.

use super::{Choices, scene::Scene};
use crate::output::{clock, ids, or_dash};
use minikafka_client::api::{PartitionInfo, TopicInfo};
use minikafka_inspect::Health;
use minikafka_inspect::wording::words::{headline, node_state, plainly, staleness};
use minikafka_types::text::printable;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::*;
use ratatui::widgets::{Block, Borders, Paragraph, Sparkline};
use std::cmp::Reverse;

const STALE_MS: u64 = 2500;
/// Events closer together than this are told as one story, with the time since its first.
const STORY_MS: i64 = 5000;

fn panel(title: String) -> Block<'static> {
    Block::new().borders(Borders::TOP).title(format!("{title} ").bold())
}

impl Choices {
    fn line(&self, text: &str, alarming: bool) -> Line<'static> {
        let line = Line::from(printable(text));
        if alarming && self.colour { line.red() } else { line }
    }
}

pub fn all(frame: &mut Frame, scene: &Scene, choices: &mut Choices, extra: &[String], now: u64) {
    let upper = (scene.status.nodes.len().max(scene.groups.len() + scene.moves.len()).clamp(3, 9) as u16 + 1)
        .min(frame.area().height / 4);
    let heights = [Length(1), Length(upper), Length(3), Fill(1), Fill(1), Length(extra.len() as u16 + 1)];
    let [top, upper, graph, table, timeline, bottom] = Layout::vertical(heights).areas(frame.area());
    let [nodes, work] = Layout::horizontal([Fill(3), Fill(2)]).spacing(2).areas(upper);

    let (title, alarming) = match scene.heard.map(|heard| now.saturating_sub(heard)) {
        None => ("waiting for a node to answer".into(), false),
        Some(quiet) if quiet > STALE_MS => (format!("STALE: no node has answered for {} s", quiet / 1000), true),
        Some(_) if let Some(why) = staleness(&scene.status) => {
            let has_stopped = scene.status.offline + scene.status.under_min_isr > 0;
            (format!("NO QUORUM{}: {why}", if has_stopped { ", WRITES HAVE STOPPED" } else { "" }), true)
        }
        Some(_) => (headline(&scene.status), !scene.status.healthy),
    };
    frame.render_widget(choices.line(&title, alarming).bold(), top);

    let lines = scene.status.nodes.iter().map(|node| {
        let active = if scene.status.controller == Some(node.id) { "*active" } else { "" };
        choices.line(
            &format!("{:<3}{:<9}leads {:<5}{}{active}", node.id, node_state(node), node.leaders, node.roles.join(",")),
            !node.alive,
        )
    });
    frame.render_widget(Paragraph::new(Text::from_iter(lines)).block(panel("Nodes".into())), nodes);
    let moves = scene.moves.iter().map(|one| {
        let progress = match (one.copied.known(), one.total.known(), &one.hindrance) {
            (Some(copied), Some(total), None) => format!("{}%", copied * 100 / total.max(1)),
            _ => "stuck".into(),
        };
        format!("{}/{} to {}: {progress}", one.step.topic, one.step.partition, ids(&one.step.to))
    });
    let groups = scene.groups.iter().map(|group| {
        format!("{:.12} lag {} {}", printable(&group.info.group), plainly(group.records()), group.info.state)
    });
    let lines = moves.chain(groups).take(work.height.into()).map(|text| choices.line(&text, false));
    frame.render_widget(Paragraph::new(Text::from_iter(lines)).block(panel("Moves and groups".into())), work);

    let recent = scene
        .throughput
        .iter()
        .skip(scene.throughput.len().saturating_sub(graph.width.into()))
        .map(|rate| rate.known());
    let latest = scene.throughput.back().copied().unwrap_or_default();
    let title = format!("Throughput: {}", latest.in_words(|rate| format!("{rate} records/s")));
    frame.render_widget(Sparkline::default().data(recent).absent_value_symbol("?").block(panel(title)), graph);
    partitions(frame, table, scene, choices);

    let mut story = (i64::MIN, i64::MIN);
    let told = scene.events.iter().map(|event| {
        story = (if event.time > story.1.saturating_add(STORY_MS) { event.time } else { story.0 }, event.time);
        let when = if event.time == story.0 { clock(event.time) } else { format!("+{} ms", event.time - story.0) };
        choices.line(&format!("{when:>12} {}", event.text), event.kind == "broker_fenced")
    });
    let told: Vec<Line> = told.collect();
    let shown = told[told.len().saturating_sub(timeline.height.saturating_sub(1).into())..].to_vec();
    frame.render_widget(Paragraph::new(shown).block(panel("Timeline".into())), timeline);

    let keys = if choices.typing {
        format!("filter: {}_", choices.filter)
    } else {
        "q quit   / filter   arrows, PgUp, PgDn, Home, End scroll".into()
    };
    frame.render_widget(
        Text::from_iter(extra.iter().chain([&keys]).map(|text| choices.line(text, false))).reversed(),
        bottom,
    );
}

fn partitions(frame: &mut Frame, area: Rect, scene: &Scene, choices: &mut Choices) {
    let topics = scene.topics.iter().filter(|topic| !topic.internal || !choices.filter.is_empty());
    let label = |topic: &TopicInfo, state: &PartitionInfo| format!("{}/{}", topic.name, state.partition);
    let all = topics.flat_map(|topic| topic.partitions.iter().map(move |state| (topic, state)));
    let mut matching: Vec<_> = all
        .filter(|(topic, state)| choices.filter.is_empty() || label(topic, state).contains(&choices.filter))
        .collect();
    let flow = |topic: &TopicInfo, state: &PartitionInfo| scene.flows.get(&(topic.name.clone(), state.partition));
    // By the rate's first two digits, so that rows of about the same rate do not trade places every second.
    let roughly = |rate: u64| rate - rate % 10u64.pow(rate.max(10).ilog10() - 1);
    matching.sort_by_cached_key(|(topic, state)| {
        (Health::of(state), Reverse(flow(topic, state).and_then(|flow| flow.rate).map_or(0, roughly)))
    });
    let room = usize::from(area.height.saturating_sub(2));
    let width = usize::from(area.width).saturating_sub(58).max(8);
    choices.scroll = choices.scroll.min(matching.len().saturating_sub(room));
    let row = |[name, leader, epoch, isr, lag, rate, end]: [&str; 7]| {
        format!("{name:width$.width$} {leader:>7} {epoch:>5}  {isr:<13}{lag:>8} {rate:>8} {end:>11}")
    };
    let rows = matching.iter().skip(choices.scroll).take(room).map(|(topic, state)| {
        let flow = flow(topic, state);
        let whole = state.isr.len() == state.replicas.len();
        let isr = if whole { ids(&state.isr) } else { format!("{} of {}", ids(&state.isr), ids(&state.replicas)) };
        let [lag, rate, end] =
            [flow.map(|flow| flow.lag), flow.and_then(|flow| Some(flow.rate? as i64)), flow.map(|flow| flow.end)]
                .map(or_dash);
        let leader = state.leader.map_or("OFFLINE".into(), |leader| leader.to_string());
        choices.line(
            &row([&label(topic, state), &leader, &state.leader_epoch.to_string(), &isr, &lag, &rate, &end]),
            !whole,
        )
    });
    let lines =
        [Line::from(row(["PARTITION", "LEADER", "EPOCH", "IN SYNC", "LAG", "RATE", "END"]))].into_iter().chain(rows);
    let filter = if choices.filter.is_empty() { String::new() } else { format!(" matching {:?}", choices.filter) };
    frame.render_widget(
        Paragraph::new(Text::from_iter(lines)).block(panel(format!("Partitions: {}{filter}", matching.len()))),
        area,
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use minikafka_client::api::*;
    use minikafka_inspect::groups::lag::GroupLag;
    use ratatui::{backend::TestBackend, crossterm::event::KeyCode};

    fn scene() -> Scene {
        let node = |id, alive| NodeStatus {
            id,
            alive,
            roles: vec!["broker".into(), "controller".into()],
            leaders: 2,
            ..Default::default()
        };
        let partition = |partition| PartitionInfo {
            partition,
            leader: Some(2),
            leader_epoch: 1,
            replicas: vec![1, 2],
            isr: vec![2],
            ..Default::default()
        };
        let event = |time, text: &str| Event { time, text: text.into(), ..Default::default() };
        let mut group =
            GroupLag::new(GroupInfo { group: "g\x1b[2J".into(), state: "Stable".into(), ..Default::default() });
        group.partitions.entry(Default::default()).or_default().records = Some(7);
        Scene {
            status: ClusterStatusResponse {
                controller: Some(2),
                controller_epoch: 4,
                nodes: vec![node(1, false), node(2, true)],
                ..Default::default()
            },
            heard: Some(0),
            topics: vec![TopicInfo {
                name: "orders".into(),
                partitions: (0..10_000).map(partition).collect(),
                ..Default::default()
            }],
            throughput: [900, 900, 0, 900].map(minikafka_inspect::Figure::Known).into(),
            groups: vec![group],
            events: [event(1000, "node 2 became the controller in epoch 4"), event(1019, "broker 1 was fenced")].into(),
            ..Scene::default()
        }
    }

    fn render(scene: &Scene, choices: &mut Choices, (width, height): (u16, u16), now: u64) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let cells = terminal.draw(|frame| all(frame, scene, choices, &[], now)).unwrap().buffer.content.clone();
        assert!(cells.iter().all(|cell| choices.colour || cell.fg == Color::Reset));
        cells
            .chunks(width.into())
            .map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }

    #[test]
    fn a_failover_fits_80_by_24() {
        let drawn = render(&scene(), &mut Choices::default(), (80, 24), 0);
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/view/failover.txt");
        assert!(std::fs::read_to_string(path).is_ok_and(|expected| expected == drawn), "{path} differs from:\n{drawn}");
    }

    #[test]
    fn trouble_comes_first_and_then_the_busiest() {
        let mut scene = scene();
        let partitions = &mut scene.topics[0].partitions;
        for partition in partitions.iter_mut().filter(|partition| partition.partition != 500) {
            partition.isr = vec![1, 2];
        }
        partitions[900].leader = None;
        for (partition, rate) in [(70, Some(5)), (80, Some(4000))] {
            scene.flows.insert(("orders".into(), partition), crate::view::scene::Flow { rate, ..Default::default() });
        }
        let drawn = render(&scene, &mut Choices::default(), (80, 40), 0);
        let rows = drawn.lines().filter_map(|row| row.strip_prefix("orders/")?.split(' ').next());
        assert_eq!(Vec::from_iter(rows.take(5)), ["900", "500", "80", "70", "0"]);
    }

    #[test]
    fn it_scrolls_filters_shrinks_and_admits_staleness() {
        let mut scene = scene();
        let choices = &mut Choices::default();
        choices.press(KeyCode::End);
        assert!(render(&scene, choices, (80, 24), 0).contains("orders/9999"));
        for letter in "/s/123".chars() {
            assert_eq!(choices.press(KeyCode::Char(letter)), None);
        }
        assert!(render(&scene, choices, (80, 24), 0).contains("Partitions: 11 matching"));
        assert!(
            render(&scene, choices, (10, 1), 9000).len() < 40
                && render(&scene, choices, (80, 24), 9000).starts_with("STALE")
        );
        scene.status.controller = None;
        assert!(render(&scene, choices, (200, 60), 0).starts_with("NO QUORUM"));
    }
}
