// What a page says when something is refused, gone or stuck, against what the cluster then does.
import assert from "node:assert/strict";
import { once } from "node:events";
import { visitsToDev } from "./stage.js";

const { dev, visit } = visitsToDev();
const lines = (count) => Array.from({ length: count }, (_, number) => `line-${number}\n`).join("");
const json = (command) => JSON.parse(dev.cli(`${command} --json`));

/** Writes `input` in a transaction, which `end` commits. It returns how the producer exits. */
function openTransaction(topic, input) {
  const producer = dev.background(`produce ${topic} --atomic --transactional-id billing --transaction-timeout 10m`, "pipe");
  const exited = once(producer, "exit");
  producer.stdin.write(input);
  return { end: async () => producer.stdin.end() && (await exited)[0] };
}

visit("a refused save keeps what was typed, and the next one changes only that", "", async (page) => {
  dev.cli("topic create saved -c retention.ms=5000000");
  await page.goto(`${dev.address}/topics/saved/settings`);
  dev.cli("topic alter saved -c retention.ms=9000000");
  const segment = page.getByLabel("Own value of segment.ms", { exact: true });
  await segment.fill("soon");
  await page.push("Save");
  await page.sees("segment.ms", "main [role=alert]");
  assert.equal(await segment.inputValue(), "soon");
  await segment.fill("8000000");
  await page.push("Save");
  await page.sees("The settings were changed");
  const { configs } = json("topic describe saved");
  assert.deepEqual([configs["retention.ms"], configs["segment.ms"]], ["9000000", "8000000"]);
});

visit("a reset that is refused for one topic moves no other", "", async (page) => {
  for (const topic of ["kept", "doomed"]) {
    dev.cli(`topic create ${topic}`);
    dev.cli(`produce ${topic}`, lines(5));
  }
  dev.cli("group reset both --topic kept,doomed --to 3 --execute");
  await page.goto(`${dev.address}/reset?name=both&from=start`);
  await page.sees("reads 3 again");
  dev.cli("topic delete doomed");
  await page.push("Move these offsets");
  await page.sees("doomed", "main [role=alert]");
  assert.deepEqual(json("group describe both").offsets.map((at) => at.committed), [3]);
});

visit("a stalled group leads to its transaction, and an abort spares the next one", "", async (page) => {
  dev.cli("topic create ledger");
  dev.cli("produce ledger", lines(10));
  dev.cli("group reset audit --topic ledger --to end --execute");
  const first = openTransaction("ledger", "first\n");
  await page.goto(`${dev.address}/group?name=audit`);
  await page.follow("billing");
  await page.getByRole("button", { name: "Abort it" }).waitFor();
  assert.equal(await first.end(), 0);

  const second = openTransaction("ledger", "second\n");
  dev.cli("consume ledger -o 12 -n 1 --isolation uncommitted");
  await page.push("Abort it");
  await page.sees("nothing was aborted", "main [role=alert]");
  assert.equal(await second.end(), 0);

  const third = openTransaction("ledger", lines(100));
  dev.cli("consume ledger -o 14 -n 100 --isolation uncommitted");
  await page.goto(`${dev.address}/transactions?id=billing`);
  await page.push("Abort it");
  await page.sees("No transaction is open");
  assert.notEqual(await third.end(), 0);
  assert.equal(dev.cli("consume ledger -o 10 -e"), "first\nsecond\n");
});

visit("records show behind aborted ones, and a link shows its own record or why there is none", "/topics/ledger/records", async (page) => {
  assert.equal(await page.locator("#records details").count(), 12);
  dev.cli("topic trim ledger -p 0 --before 2");
  for (const [offset, why] of [[1, "it was trimmed"], [50, "it was aborted"]]) {
    await page.goto(`${dev.address}/topics/ledger/records?partition=0&at=${offset}&one=1`);
    await page.sees(why);
    assert.equal(await page.locator("#records details").count(), 0);
  }
});

visit("Older leads from the newest record to the first", "", async (page) => {
  dev.cli("topic create long");
  dev.cli("produce long", lines(120));
  await page.goto(`${dev.address}/topics/long/records`);
  const seen = [];
  for (const newest of [119, 69, 19]) {
    await page.locator(`#record-0-${newest}`).waitFor();
    seen.push(...(await page.locator("#records details").evaluateAll((all) => all.map((one) => one.id))));
    if (newest > 19) await page.follow("Older");
  }
  assert.deepEqual(seen, Array.from({ length: 120 }, (_, back) => `record-0-${119 - back}`));
});

visit("a failover keeps the scroll position and the focus", "/topics/long/settings", async (page) => {
  const field = page.getByLabel("Own value of segment.ms", { exact: true });
  await field.focus();
  // The notice makes the page longer, so what must stay is the field's place in the window.
  const scroll = () => field.evaluate((element) => element.getBoundingClientRect().top);
  const before = await scroll();
  assert((await page.evaluate(() => scrollY)) > 0);
  await dev.control("Kill", 1);
  await page.sees("Node 1 stopped answering");
  await field.and(page.locator(":focus")).waitFor();
  assert(Math.abs((await scroll()) - before) <= 1);
});

visit("a stuck move says why, and ends when its cause does", "", async (page) => {
  await page.push("Restart", "#node-1");
  await page.locator("#headline .badge.good").waitFor();
  dev.cli("topic create moved --replica-assignment 1");
  dev.cli("produce moved", lines(10));
  await dev.control("Pause", 3);
  dev.cli("partition reassign moved -p 0 --to 3 --no-wait");
  await page.goto(`${dev.address}/moves`);
  await page.sees("it waits for broker 3");
  assert.equal(json("partition list-moves").length, 1);

  await dev.control("Resume", 3);
  await page.sees("No replica is moving");
  assert.equal(dev.cli("consume moved -e"), lines(10));
}, { through: 2 });
