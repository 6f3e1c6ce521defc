//! Showing what a mirror would bring, and what it would not.

use crate::json::mirrors as json;
use crate::output::json_list;
use crate::output::line;
use anyhow::Result;
use minikafka_client::{Client, api::*};
use minikafka_types::text::printable;

pub fn print(finding: &MirrorFinding) -> std::io::Result<()> {
    line(format!("{:10}{}", finding.fate().name(), printable(&finding.text)))
}

pub async fn run(client: &Client, mirror: CreateMirrorRequest, as_json: bool) -> Result<()> {
    let findings = client.call(CheckMirrorRequest { mirror: Some(mirror) }).await?.findings;
    if as_json {
        return Ok(json_list::<json::Finding, _>(&findings)?);
    }
    findings.iter().try_for_each(print)?;
    let lines = Vec::from_iter(findings.iter().map(|finding| &finding.line).filter(|line| !line.is_empty()));
    if !lines.is_empty() {
        line("\nThese lines in a node's settings would match the source:")?;
    }
    Ok(lines.into_iter().try_for_each(|text| line(printable(text)))?)
}
