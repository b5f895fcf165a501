// The function of tempos.h, as a program.
const event = require("node:fs").readFileSync(0, "latin1");
const pattern = event.slice(0, event.indexOf("\n"));
let count = 0;
for (let at = pattern.length; (at = event.indexOf(pattern, at + 1)) >= 0; ) count++;
let sum = 0;
for (let i = 0; i < count; i++) sum += i % 2 ? Math.sqrt(i) : i * i;
process.stdout.write(`${count} ${Math.floor(sum)}`);
