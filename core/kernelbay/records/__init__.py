"""Perf records: what tuning measured, kept on disk, and which of it holds on this machine.

| Module      | Its job                                                        |
|-------------|----------------------------------------------------------------|
| `signature` | names the calls that share a record                            |
| `codec`     | turns a kernel's settings into JSON and back                   |
| `results`   | the schema of a record                                         |
| `store`     | the SQLite file                                                |
| `exchange`  | the JSON export                                                |
| `index`     | the records that hold here, in memory, for dispatch to look up |

`results`, `store` and `exchange` import msgspec or sqlite3, which a process without records should not
wait for. Code on the path of a plain run therefore imports them only for type checking, or on first use.
"""
