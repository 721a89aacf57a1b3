# Its own pins do not resolve, so its cases run on those of 0.5.23.
environment: 0.5.23
borrowed: [blake3, meteorjson]
