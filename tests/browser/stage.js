// A `minikafka dev` cluster, and the distribution's Chromium.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";

const BINARY = process.env.MINIKAFKA_TEST_BINARY;

export async function startDev() {
  const port = 11000 + (process.pid % 800) * 10;
  const child = spawn(BINARY, ["dev", "--port", port], { stdio: ["ignore", "ignore", "pipe"] });
  const brokers = [0, 2, 4].map((step) => `127.0.0.1:${port + step}`).join(",");
  const said = [];
  for await (const line of createInterface(child.stderr)) {
    said.push(line);
    if (line.startsWith("the cluster is ready")) break;
  }
  child.stderr.resume();
  const address = /the console is at (\S+)/.exec(said.join("\n"))?.[1];
  assert(address, said.join("\n"));
  const words = (command) => [...(Array.isArray(command) ? command : command.split(" ")), "-b", brokers];
  return {
    address,
    brokers,
    cli: (command, input = "") => execFileSync(BINARY, words(command), { input, stdio: "pipe" }).toString(),
    background: (command, input = "ignore") => spawn(BINARY, words(command), { stdio: [input, "ignore", "ignore"] }),
    addressOf: (node) => `http://${brokers.split(",")[node - 1]}/console`,
    stop: () => child.kill() && once(child, "exit"),
  };
}

export function launch() {
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
    ],
  });
}

/** `page.faults` collects what must never happen: a script error, a dialog, a breach of the policy or a request to outside. */
export async function open(browser, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.message));
  page.on("dialog", (dialog) => page.faults.push(dialog.message()) && dialog.dismiss());
  page.on("console", (line) => line.text().includes("Content Security Policy") && page.faults.push(line.text()));
  page.on("request", (request) => /^https?:..127\./.test(request.url()) || page.faults.push(request.url()));
  page.sees = (text, within = "main") => page.locator(within).getByText(text).first().waitFor();
  page.push = (name, within = "body") => page.locator(within).getByRole("button", { name, exact: true }).click();
  page.follow = (name) => page.getByRole("link", { name, exact: true }).first().click();
  return page;
}

/** Tests that share one cluster and one browser, and each open a page of their own. */
export function visitsToDev() {
  const dev = {};
  let browser;
  before(async () => {
    const [cluster, launched] = await Promise.all([startDev(), launch()]);
    Object.assign(dev, cluster);
    browser = launched;
  });
  after(() => Promise.all([dev.stop?.(), browser?.close()]));

  /** Pushes one of a node's buttons on another page. */
  dev.control = async (button, node) => {
    const page = await open(browser);
    await page.goto(dev.addressOf(2));
    await Promise.all([page.waitForResponse((answer) => answer.request().method() === "POST"), page.push(button, `#node-${node}`)]);
    await page.close();
  };

  const visit = (name, path, steps, { through = 1, ...options } = {}) =>
    test(name, async () => {
      const page = await open(browser, options);
      try {
        await page.goto(dev.addressOf(through) + path);
        await steps(page);
        assert.deepEqual(page.faults, []);
      } finally {
        await page.close();
      }
    });
  return { dev, visit };
}
