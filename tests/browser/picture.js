// Takes the README's screenshot from a real run, just after a node was killed: picture.js FILE
import { setTimeout } from "node:timers/promises";
import { launch, open, startDev } from "./stage.js";

const [dev, browser] = await Promise.all([startDev(), launch()]);
try {
  dev.cli("topic create orders -p 12");
  dev.cli("topic create payments -p 6");
  const page = await open(browser, { viewport: { width: 1280, height: 1060 } });
  await page.goto(dev.address);
  await page.push("Start a checked load");
  await setTimeout(45_000); // A stretch of calm, for the charts.
  await page.push("Kill", "#node-2");
  await page.sees("What to do", "#findings");
  await setTimeout(8000);
  await page.screenshot({ path: process.argv[2] });
} finally {
  await Promise.all([dev.stop(), browser.close()]);
}
