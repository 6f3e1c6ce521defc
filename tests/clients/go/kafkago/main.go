// Reads partition 0 of a topic with kafka-go, and prints each record's offset up to the given one: kafkago BROKERS TOPIC LAST
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

func main() {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: strings.Split(os.Args[1], ","), Topic: os.Args[2], MaxWait: time.Second})
	deadline, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for offset := ""; offset != os.Args[3]; {
		record, err := reader.ReadMessage(deadline)
		if err != nil {
			log.Fatal(err)
		}
		offset = fmt.Sprint(record.Offset)
		fmt.Println(offset)
	}
}
