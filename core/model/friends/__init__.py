"""Friends: the output files of `sr apply`.

As in ROOT's friend trees, a friend has the same events in the same order as its source, the input file. It holds
collections of corrected objects.

- `job` brings the friend of one source up to date, and `places` decides its path.
- `writer` corrects the events and writes them. `collection` runs the models of one collection.
- `kept` copies the collections of other models from the previous friend.
- `provenance` is the metadata in a friend, and `seal` is its checksum.
- `stored` inspects an existing friend, and `reader` reads one together with its source.
"""
