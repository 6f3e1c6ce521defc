import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { visitsToDev } from "./stage.js";

const MARKUP = `<img src=x onerror=alert(1)>"'</script>`;
const { dev, visit } = visitsToDev();

visit("an empty cluster and a wrong address say so", "", async (page) => {
  await page.sees("There are no topics yet");
  for (const section of ["Topics", "Groups", "Transactions", "Moves"]) {
    await page.follow(section);
    await page.getByRole("heading", { name: section }).first().waitFor();
    await page.locator(".empty").first().waitFor();
  }
  assert.equal((await page.goto(`${dev.address}/topics/late`)).status(), 404);
  await page.sees("This page cannot be shown");
});

visit("a topic is made, changed, written and deleted", "/topics", async (page) => {
  await page.follow("New topic");
  await page.getByLabel("Name").fill("made");
  await page.getByLabel("Settings").fill("retention.ms=soon");
  await page.push("Create");
  await page.sees("retention.ms", "main [role=alert]");
  assert.equal(await page.getByLabel("Name").inputValue(), "made");
  await page.getByLabel("Settings").fill("retention.ms=9000000");
  await page.push("Create");
  await page.sees("The topic was created");

  await page.follow("Settings");
  await page.getByLabel("Own value of retention.ms", { exact: true }).fill("");
  await page.getByLabel("Own value of segment.ms").fill("8000000");
  await page.push("Save");
  await page.sees("The settings were changed");
  const { configs } = JSON.parse(dev.cli("topic describe made --json"));
  assert.deepEqual([configs["retention.ms"], configs["segment.ms"]], [undefined, "8000000"]);

  await page.goto(`${dev.address}/topics/made/write`);
  await page.getByLabel("Key", { exact: true }).fill("k");
  await page.locator("[name=value]").fill("two\nlines");
  await page.push("Write");
  await page.sees("The record was written");
  assert.equal(dev.cli("consume made -e -K :"), "k:two\nlines\n");

  await page.follow("Settings");
  await page.getByLabel("Type its name").fill("made");
  await page.push("Delete");
  await page.sees("The topic was deleted");
  assert.equal(dev.cli("topic list --json").includes("made"), false);
});

visit("records are browsed, filtered and tailed, and stay text", "", async (page) => {
  dev.cli("topic create mixed");
  const records = [
    { key: "json", value: '{"big":12345678901234567890,"list":[1]}' },
    { key: "bytes", value_base64: "/wABAg==" },
    { key: MARKUP, value: MARKUP, headers: [{ key: MARKUP, value: MARKUP }] },
  ];
  dev.cli("produce mixed --input json", records.map((record) => JSON.stringify(record)).join("\n"));
  await page.goto(`${dev.address}/topics/mixed/records`);
  const record = (offset) => page.locator(`#record-0-${offset}`);
  assert.match(await record(0).textContent(), /\{\n +"big": 12345678901234567890,\n/);
  assert.match(await record(1).textContent(), /ff 00 01 02/);
  assert((await record(2).textContent()).includes(MARKUP));
  assert.equal(await page.locator("main img").count(), 0);

  const shown = () => page.locator("#records details").count();
  await page.getByLabel("Key is").fill("bytes");
  await page.keyboard.press("Enter");
  await page.sees("Looked at 3 records");
  assert.equal(await shown(), 1);
  const shared = page.url();
  await page.goBack();
  await record(0).waitFor();
  await page.goto(shared);
  assert.equal(await shown(), 1);

  await page.goto(`${dev.address}/topics/mixed/records?text=wanted`);
  await page.push("Tail");
  await page.sees("tailing");
  dev.cli("produce mixed", "other\nwanted\n");
  await record(4).waitFor();
  assert.equal(await shown(), 1);
});

visit("a group's lag and history show, and a reset is previewed", "", async (page) => {
  dev.cli("topic create jobs");
  dev.cli("produce jobs", "1\n2\n3\n4\n5\n");
  dev.cli(["consume", "jobs", "-g", MARKUP, "-n", "2"]);
  await page.follow("Groups");
  await page.follow(MARKUP);
  await page.sees("a rebalance began", "#rebalances");
  const lag = page.locator("#lags tbody td").nth(3);
  assert.equal(await lag.textContent(), "3");
  dev.cli("produce jobs", "6\n");
  await lag.getByText("4").waitFor();

  await page.follow("Reset offsets");
  await page.push("Preview");
  await page.sees("reads 2 again");
  const committed = () => JSON.parse(dev.cli(["group", "describe", MARKUP, "--json"])).offsets[0].committed;
  assert.equal(committed(), 2);
  await page.push("Move these offsets");
  await page.sees("The offsets were moved");
  assert.equal(committed(), 0);
});

visit("a double click writes once, Back undoes nothing, and a reset takes what the form says now", "/topics/jobs/write", async (page) => {
  await page.locator("[name=value]").fill("7");
  await page.getByRole("button", { name: "Write" }).dblclick();
  await page.sees("The record was written");
  assert.equal(dev.cli("consume jobs -o 6 -e"), "7\n");

  const own = (name) => page.getByLabel(`Own value of ${name}`, { exact: true });
  await page.follow("Settings");
  await own("retention.ms").fill("5000000");
  await page.push("Save");
  await page.sees("The settings were changed");
  dev.cli("topic alter jobs -c retention.ms=9000000");
  await page.goBack();
  await own("segment.ms").fill("8000000");
  await Promise.all([page.waitForResponse((response) => response.request().method() === "POST"), page.push("Save")]);
  assert.equal(JSON.parse(dev.cli("topic describe jobs --json")).configs["retention.ms"], "9000000");

  await page.goto(`${dev.address}/reset?name=late&topics=jobs`);
  await page.locator("[name=at]").fill("3");
  await page.push("Preview");
  await page.sees("its first offset");
  await page.locator("[name=at]").fill("4");
  await page.push("Move these offsets");
  await page.sees("Nothing was moved");
  await page.push("Move these offsets");
  await page.sees("The offsets were moved");
  assert.equal(JSON.parse(dev.cli("group describe late --json")).offsets[0].committed, 4);
});

const narrowAndDark = { viewport: { width: 380, height: 700 }, colorScheme: "dark" };
visit("every page fits a narrow window, and the keyboard gets around", "", async (page) => {
  const pages = "/ /topics /topics/mixed /topics/mixed/records /topics/mixed/settings /groups /events /access /tree";
  for (const path of pages.split(" ")) {
    assert.equal((await page.goto(dev.address + path)).status(), 200, path);
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${path} is too wide`);
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const dark = await background();
  await page.push("Light");
  await page.goto(`${dev.address}/topics`);
  assert.notEqual(await background(), dark);
  await page.keyboard.press("/");
  await page.keyboard.type("job\n");
  await page.waitForURL(/q=job/);
  assert.deepEqual(await page.locator("#topics td.name").allTextContents(), ["jobs"]);
}, narrowAndDark);

visit("another site cannot post to it", "", async (page) => {
  const form = `<form method=post action="${dev.address}/new-topic"><button name=name value=planted>Go</button></form>`;
  const site = createServer((_, answer) => answer.setHeader("content-type", "text/html").end(form));
  await once(site.listen(0, "127.0.0.1"), "listening");
  try {
    await page.goto(`http://127.0.0.1:${site.address().port}`);
    await page.push("Go");
    await page.sees("requests from other sites are refused", "body");
  } finally {
    site.close();
  }
  assert.equal(dev.cli("topic list").includes("planted"), false);
});

visit("the page outlives the node that served it, and no record is lost", "", async (page) => {
  const figure = (name) => page.locator("#load dl > *").filter({ hasText: name }).locator("dd");
  await page.push("Start a checked load");
  await figure("Acknowledged").getByText(/\d\d\d/).waitFor();
  await page.push("Kill", "#node-1");
  await page.sees("Node 1 stopped answering");
  await page.follow("Dismiss");
  assert.equal(await page.getByText("Node 1 stopped answering").count(), 0);
  await page.sees("What to do", "#findings");
  await page.locator("#map td.gone").first().waitFor();
  await page.locator("#node-1").getByRole("button", { name: "Restart" }).dblclick();
  await page.locator("#headline .badge.good").waitFor();

  const serving = await page.locator("#served-by").getAttribute("data-node");
  await page.push("Pause", `#node-${serving}`);
  await page.sees(`Node ${serving} stopped answering`);
  await page.push("Resume", `#node-${serving}`);
  await page.locator("#headline .badge.good").waitFor();
  await page.push("Stop the load");
  await page.getByRole("button", { name: "Start a checked load" }).waitFor();
  await figure("Lost").getByText(/^0$/).waitFor();
  dev.cli("topic delete load");
  await figure("Lost").getByText(/^[1-9]/).waitFor();
});

visit("a tail keeps its place and what was typed when its node dies", "", async (page) => {
  dev.cli("topic create tailed");
  await page.goto(`${dev.address}/topics/tailed/records?tail=1`);
  dev.cli("produce tailed", "before\n");
  await page.locator("#record-0-0").waitFor();
  await page.getByLabel("Contains").fill("half a wor");
  await page.push("Freeze");
  await dev.control("Kill", 1);
  dev.cli("produce tailed", "meanwhile\n".repeat(200));
  await page.push("Freeze");
  await page.getByLabel("Contains").focus();
  await page.sees("Node 1 stopped answering");
  await page.locator("#record-0-200").waitFor();
  assert.equal(await page.locator("#records details").count(), 200);
  assert.equal(await page.getByLabel("Contains").inputValue(), "half a wor");
});
