package jsontree

import (
	"math/rand/v2"
	"testing"
)

func parse(t *testing.T, text string) Object {
	object, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return object
}

// document draws from few keys and values, so that two of them have much in common.
func document(random *rand.Rand, depth int) Object {
	object := Object{}
	for range random.IntN(4) {
		var value any = []string{"x", "y"}[random.IntN(2)]
		if choice := random.IntN(3); depth > 0 && choice == 0 {
			value = document(random, depth-1)
		} else if depth > 0 && choice == 1 {
			value = []any{document(random, depth-1), document(random, depth-1), "z"}[random.IntN(3):]
		}
		object[[]string{"a", "b", "name"}[random.IntN(3)]] = value
	}
	return object
}

func TestLawsThatHoldForAnyDocuments(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		a, b := document(random, 3), document(random, 3)
		untouched := string(Encode(Object{"a": a, "b": b}))
		for law, holds := range map[string]bool{
			"merging a diff gives its target":            Equal(Merge(a, Diff(a, b)), b),
			"a document does not differ from itself":     len(Diff(a, a)) == 0,
			"a type that knows all gets exactly an edit": Equal(Graft(a, a, b), b),
			"no edit changes nothing":                    Equal(Graft(a, b, b), a),
			"no argument is changed":                     string(Encode(Object{"a": a, "b": b})) == untouched,
		} {
			if !holds {
				t.Fatalf("%s: not for %s", law, untouched)
			}
		}
	}
}

func TestUnknownFieldsSurviveAGraft(t *testing.T) {
	for name, texts := range map[string][4]string{
		"in a reordered list": {
			`{"l": [{"name": "a", "v": 1, "x": "a"}, {"name": "b", "x": "b"}, {"name": "c", "x": "c"}]}`,
			`{"l": [{"name": "a", "v": 1}, {"name": "b"}, {"name": "c"}]}`,
			`{"l": [{"name": "c"}, {"name": "new"}, {"name": "a", "v": 2}]}`,
			`{"l": [{"name": "c", "x": "c"}, {"name": "new"}, {"name": "a", "v": 2, "x": "a"}]}`,
		},
		"in a nameless item":           {`{"l": [{"v": 1, "x": 1}]}`, `{"l": [{"v": 1}]}`, `{"l": [{"v": 2}]}`, `{"l": [{"v": 2, "x": 1}]}`},
		"in a struct that was omitted": {`{"s": {"x": 1}}`, `{}`, `{"s": {"v": 1}}`, `{"s": {"v": 1, "x": 1}}`},
	} {
		if got := Graft(parse(t, texts[0]), parse(t, texts[1]), parse(t, texts[2])); !Equal(got, parse(t, texts[3])) {
			t.Errorf("%s: got %s", name, Encode(got))
		}
	}
}

func TestSettingOrRemovingAListReplacesIt(t *testing.T) {
	target := parse(t, `{"a": {"list": [1], "text": "x"}}`)
	for patch, want := range map[string]bool{`{"a": {"list": null}}`: true, `{"b": {"new": []}}`: true, `{"a": null}`: true, `{"a": {"text": null}}`: false} {
		if ReplacesCollection(parse(t, patch), target) != want {
			t.Errorf("%s: want %v", patch, want)
		}
	}
}
