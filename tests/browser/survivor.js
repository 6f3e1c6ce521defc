// Goes through the pages of a node that has restarted without a quorum, and so knows nothing: survivor.js ADDRESS
import assert from "node:assert/strict";
import { launch, open } from "./stage.js";

const [address] = process.argv.slice(2);
const browser = await launch();
try {
  const page = await open(browser);
  await page.goto(address);
  await page.sees("has not read the metadata");
  await page.locator(".figure", { hasText: "Topics" }).getByText("unknown").waitFor();
  for (const path of ["", "/topics", "/groups", "/transactions", "/moves", "/mirrors", "/events", "/tree"]) {
    await page.goto(address + path);
    const text = await page.locator("main").innerText();
    assert.match(text, /quorum/, path);
    assert.doesNotMatch(text, /There (are|is) no(?! quorum)|No (broker|transaction|replica)|Nothing|epoch 0/, path);
  }
  assert.deepEqual(page.faults, []);
} finally {
  await browser.close();
}
