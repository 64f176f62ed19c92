package main

import "encoding/json"

// awaited is in a record for something that pods need and that has not existed yet. They wait for it, and
// start by themselves when it comes.
const awaited = "awaited"

// record is the config that a workload's pods were started with. It is kept on the workload, so it outlives
// the host, and changes in the same write as the pod template.
type record struct {
	// ID stands for the key and the workload. Digests under another say nothing about the pods.
	ID string `json:"id"`
	// Digests has one for each use. A use that is new here came with a new template, and so with new pods.
	Digests map[string]string `json:"digests"`
}

func newRecord(digester digester) record {
	return record{ID: digester.digest("id"), Digests: map[string]string{}}
}

// parseRecord returns an empty record for text that is missing, damaged, or from another key or workload.
func parseRecord(text string, digester digester) record {
	var parsed record
	empty := newRecord(digester)
	if json.Unmarshal([]byte(text), &parsed) != nil || parsed.ID != empty.ID {
		return empty
	}
	return parsed
}

func (r record) String() string {
	// Strings always encode.
	text, _ := json.Marshal(r)
	return string(text)
}
