"""capi-sync with one more source: ConfigMaps that say, by Node name, whom to call."""

import os

from capi_sync.__main__ import main
from capi_sync.api.core import ConfigMap
from capi_sync.decision.intent import Intent, checked, source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.source import Answer, Kind
from capi_sync.sources.order import SOURCES
from capi_sync.sources.settings import ConfiguredSource

CONTACT = Key("label", "example.com/contact")
IN_WORKLOAD = os.environ.get("CONTACTS_IN") == "workload"


class ContactSource(ConfiguredSource):
    def kinds(self):
        return [Kind(ConfigMap, in_workload=IN_WORKLOAD, selector="example.com/contacts")]

    def wants(self, question):
        objects = question.context.workload if IN_WORKLOAD else self.inventory
        intents = []
        for table in sorted(objects.of(ConfigMap), key=source_name):
            contact = table.data.get(question.context.node.metadata.name)
            wants = {CONTACT: checked(CONTACT, contact)} if contact else {}
            intents.append(Intent(source_name(table), wants))
        return Answer(intents)


if __name__ == "__main__":
    SOURCES.append(ContactSource)
    main()
