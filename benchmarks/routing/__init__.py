"""The routing measures. Each module opens with its own method, and this is what they share.

- The deadline is 100 ms, and the centre is 30 ms away. `sites.py` describes the edge and the centre.
- `routed` is an edge with the centre as its upstream, and `edge-only` is the same edge without. In
  `cloud-only` the load generator itself calls the centre through the link, on warm connections.
- Rivals get the very same arrivals, one after another, in alternating order.
- Load is open-loop, and timed at the client from each request's planned send. Only a full-quality 200 can be
  on time, and anything else is infinitely slow. Shares and percentiles are over every request offered, in all
  rounds together, so one bad round shows.
"""

DEADLINE_MS = 100
ON_TIME_TARGET = 99
ROUTED, EDGE_ONLY, CLOUD_ONLY = "routed", "edge-only", "cloud-only"
