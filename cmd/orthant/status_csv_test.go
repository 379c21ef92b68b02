package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/orthant/orthant/node"
)

func TestTheCSVHasEveryParameterAndNoFormula(t *testing.T) {
	var subtasks []node.SubtaskStatus
	if err := json.Unmarshal([]byte(`[
		{"index": 1, "task": "a", "state": "done", "exit_code": 0, "peer_name": "@n", "seconds": 1.5, "cpu_seconds": 0.25, "peak_mem": 4096, "cached": true,
		 "params": {"=x": "=1+1", "param_state": "007", "state": "-0.5"}},
		{"index": 2, "task": "+b", "item": "-1+1", "state": "cancelled", "cause": "a, \"b\"", "params": {"state": "\tx", "y": " =1"}}
	]`), &subtasks); err != nil {
		t.Fatal(err)
	}
	const want = `index,task,item,'=x,param_state,param_param_state,y,state,exit_code,machine,seconds,cpu_seconds,peak_mem,cached,cause
1,a,,'=1+1,007,-0.5,,done,0,'@n,1.5,0.25,4096,true,
2,'+b,'-1+1,,,'	x,' =1,cancelled,,,,,,false,"a, ""b"""
`
	var got strings.Builder
	if err := writeCSV(&got, subtasks); err != nil || got.String() != want {
		t.Errorf("got %v and\n%s", err, &got)
	}
}
