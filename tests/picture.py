"""Runs `minikafka dev` in tmux, kills a node under load, and prints the screen as SVG: picture.py BINARY."""

import html
import os
import subprocess
import sys
import time


def tmux(*arguments: str) -> str:
    return subprocess.check_output(["tmux", "-L", f"minikafka-{os.getpid()}", "-u", *arguments], text=True)


def wait_for(words: str) -> str:
    deadline = time.monotonic() + 60
    while words not in (screen := tmux("capture-pane", "-p")):
        if time.monotonic() > deadline:
            sys.exit(f"the view never said {words!r}:\n{screen}")
        time.sleep(0.1)
    return screen


tmux("new-session", "-d", "-x", "100", "-y", "28", f"{sys.argv[1]} dev --port {21000 + os.getpid() % 1000 * 10}; echo ended $?; cat")
try:
    wait_for("3/3 up")
    tmux("send-keys", "l")
    wait_for("lost 0")
    time.sleep(6)  # A stretch of calm, for the graph.
    tmux("send-keys", "k")
    wait_for("DOWN")
    time.sleep(3)
    rows = wait_for("lost 0").splitlines()
    tmux("send-keys", "r")
    wait_for("3/3 up")
    tmux("send-keys", "q")
    if "Timeline" in wait_for("ended 0"):
        sys.exit("the terminal was not restored")
finally:
    tmux("kill-server")

print(f'<svg xmlns="http://www.w3.org/2000/svg" width="870" height="{len(rows) * 18 + 20}" font-family="monospace" font-size="14">')
print('<rect width="100%" height="100%" rx="6" fill="#1d1f21"/>')
for number, row in enumerate(rows):
    colour = "#f08080" if any(word in row for word in ("UNHEALTHY", "DOWN", "fenced")) else "#d8d8d8"
    print(f'<text x="12" y="{24 + number * 18}" fill="{colour}" xml:space="preserve">{html.escape(row)}</text>')
print("</svg>")
