// The body comes on stdin, and the output goes to stdout.
import { text } from "node:stream/consumers";

const body = await text(process.stdin);
process.stdout.write(body.toUpperCase());
