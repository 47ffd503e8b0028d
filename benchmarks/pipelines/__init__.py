"""The pipeline measures. Each module opens with its own method, and this is what they share.

- The pipeline is a payment check in 50 ms: 22 features from Redis in 15 ms, 100 boosted trees in 10 ms, and a
  NumPy check in 5 ms. It has no cache. `credit.py` describes the data and the model.
- The server has one core, for its runners too. Redis and the load generator share the other.
- Requests go through the cards in a shuffled order. They are those that the check passes, so the right reply
  is always a 200. A sample of those, and of the blocked ones, is first compared with ONNX Runtime's answers.
- Load is open-loop, with Poisson arrivals, and timed at the client from each request's planned send. Only a
  full-quality 200 can be on time, and anything else is infinitely slow. Shares are over requests offered.
"""
