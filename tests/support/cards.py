"""A worker extension that writes its worker's card to the server's log, or breaks the worker."""

import os


class Telling:
    def tell_card(self):
        card, reuse = os.environ["HLS_MODULE_ID"], os.environ["PT_HPU_ENABLE_SYNAPSE_INPUT_REUSE"]
        print(f"This worker has the card {card}, and input reuse is {reuse}.", flush=True)

    def fail_steps(self):
        self.runner.execute = None
