// Logs in to a secured console and out again: login.js ADDRESS USER PASSWORD
import assert from "node:assert/strict";
import { launch, open } from "./stage.js";

const [address, user, password] = process.argv.slice(2);
const browser = await launch();
try {
  const page = await open(browser, { ignoreHTTPSErrors: true });
  const logIn = async (attempt) => {
    await page.getByLabel("User").fill(user);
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
  assert.deepEqual(page.faults, []);
} finally {
  await browser.close();
}
