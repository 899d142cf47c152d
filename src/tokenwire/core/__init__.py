"""The vocabulary that dialects and backends share: requests, events, answers and errors."""
