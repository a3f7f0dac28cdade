"""The worker's entry: `python boot.py FD`. It becomes the script's `__main__`, so it binds no name.

The worker runs in the interpreter under test, Python 3.7 or later. Before the script starts it imports
only what that interpreter has built in, so that a user's own `random.py` wins as it does under `python`.
"""

if __name__ == "__main__":
    __import__("sys").path.insert(0, __file__.rpartition("/")[0])
    __import__("_repro_main").main()
