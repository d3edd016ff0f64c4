"""A worker extension that writes the card which its worker has claimed to the server's log."""

import os


class Telling:
    def tell_card(self):
        print(f"This worker has the card {os.environ['HLS_MODULE_ID']}.", flush=True)
