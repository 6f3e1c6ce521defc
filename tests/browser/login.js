// Logs in to a secured console and out again, and then follows all that the limited user ann is offered:
// login.js ADDRESS USER PASSWORD
import assert from "node:assert/strict";
import { launch, open } from "./stage.js";

const [address, user, password] = process.argv.slice(2);
const browser = await launch();
try {
  const page = await open(browser, { ignoreHTTPSErrors: true });
  const logIn = async (attempt, name = user) => {
    await page.getByLabel("User").fill(name);
    await page.getByLabel("Password").fill(attempt);
    await page.push("Log in");
  };
  await page.goto(`${address}/access`);
  await logIn("wrong");
  await page.getByRole("alert").waitFor();
  await logIn(password);
  await page.sees("SCRAM-SHA-512");
  assert.equal(await page.evaluate(() => document.cookie), "");
  await page.push(`Log out ${user}`);
  await page.getByRole("heading", { name: "Log in" }).waitFor();
  await logIn("ann-password", "ann");
  await page.getByRole("heading", { name: "Topics" }).waitFor();
  const addresses = new Set([page.url()]);
  for (const offered of addresses) {
    if (offered.includes("/download")) continue;
    assert.equal((await page.goto(offered)).status(), 200, offered);
    assert.equal(await page.locator("main [role=alert], form[method=post]:not(header *)").count(), 0, offered);
    const links = await page.locator("a[href^='/console']").evaluateAll((all) => all.map((link) => link.href));
    for (const link of links) addresses.add(link);
  }
  await page.goto(`${address}/group?name=readers`);
  await page.locator(".figure", { hasText: "Lag" }).getByText("hidden").waitFor();
  assert.deepEqual(page.faults, []);
} finally {
  await browser.close();
}
